//! A thread that runs a tokio runtime for a runner's sockets.

use std::io;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::os::thread;

/// A handle on the runtime. Dropping the handle ends all of its tasks, and closes their sockets.
pub struct BackgroundRuntime {
    pub handle: Handle,
    _stop: oneshot::Sender<()>,
}

impl BackgroundRuntime {
    pub fn start() -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_io().enable_time().build()?;
        let handle = runtime.handle().clone();
        let (stop, stopped) = oneshot::channel();
        thread::spawn("async-io", move || {
            let _ = runtime.block_on(stopped);
            // A DNS lookup cannot be interrupted, and need not be waited for.
            runtime.shutdown_background();
        })?;
        Ok(Self { handle, _stop: stop })
    }
}
