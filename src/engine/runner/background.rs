//! A thread for asynchronous work. Dropping it ends all of that work, and closes its sockets.

use std::io;

use crate::os::thread;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

pub struct Background {
    pub runtime: Handle,
    _stop: oneshot::Sender<()>,
}

impl Background {
    pub fn start() -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_io().enable_time().build()?;
        let ((stop, stopped), handle) = (oneshot::channel(), runtime.handle().clone());
        thread::spawn("async-io", move || {
            let _ = runtime.block_on(stopped);
            // A look-up of a name cannot be interrupted, and need not be waited for.
            runtime.shutdown_background();
        })?;
        Ok(Self { runtime: handle, _stop: stop })
    }
}
