//! The stream on which a sandbox reports to its runner.

use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use crate::engine::workers::protocol::FromSandbox;
use crate::os::message;
use crate::os::thread::lock;

#[derive(Clone, Default)]
pub struct Outbox(Arc<Mutex<OutboxState>>);

#[derive(Default)]
struct OutboxState {
    stream: Option<UnixStream>,
    /// The encoded messages from before the sandbox was reported as started.
    early: Vec<u8>,
}

// If the stream has closed, the thread that reads it ends the sandbox, so a failed write needs no handling.
impl Outbox {
    pub fn open(&self, mut stream: UnixStream) {
        let mut state = lock(&self.0);
        let _ = std::io::Write::write_all(&mut stream, &std::mem::take(&mut state.early));
        state.stream = Some(stream);
    }

    /// Sends a message. This waits while the link is cut and its buffers are full.
    pub fn send(&self, message: &FromSandbox) {
        let OutboxState { stream, early } = &mut *lock(&self.0);
        let _ = match stream {
            Some(stream) => message::write(stream, message),
            None => message::write(early, message),
        };
    }
}
