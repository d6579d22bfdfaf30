//! A front end's connection to the terminal of a live run.

use std::io;

use tokio::net::UnixStream;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::config::paths::Paths;
use crate::domain::run::RunKey;
use crate::engine::ipc::live::LiveDirectory;
use crate::os::{message, socket};
use crate::terminal::screen::{ScreenFrame, ToRunner, ToViewer, Viewport};

/// A connection to a run's terminal. Dropping the connection closes it, once everything has been sent.
pub struct TerminalConnection {
    outbox: UnboundedSender<ToRunner>,
}

impl TerminalConnection {
    /// Connects to the run, and calls `on_frame` with each frame of its screen. This fails until the runner has opened
    /// its terminal. Call it inside a tokio runtime.
    pub fn open(
        paths: &Paths,
        run: RunKey,
        on_frame: impl Fn(ScreenFrame) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let socket_path = LiveDirectory::of(paths, run).screen_socket();
        let stream = socket::with_short_path(&socket_path, |path| std::os::unix::net::UnixStream::connect(path))?;
        stream.set_nonblocking(true)?;
        let (outbox, outgoing) = unbounded_channel();
        tokio::spawn(exchange_messages(UnixStream::from_std(stream)?, outgoing, on_frame));
        Ok(Self { outbox })
    }

    /// Asks for frames of the given size and scroll position.
    pub fn view(&self, viewport: Viewport) {
        self.send(ToRunner::View(viewport));
    }

    /// Types `bytes` into the terminal.
    pub fn type_in(&self, bytes: Vec<u8>) {
        self.send(ToRunner::Input(bytes));
    }

    fn send(&self, message: ToRunner) {
        // This fails only if the run has ended, and its terminal with it.
        let _ = self.outbox.send(message);
    }
}

async fn exchange_messages(
    stream: UnixStream,
    mut outgoing: UnboundedReceiver<ToRunner>,
    on_frame: impl Fn(ScreenFrame),
) -> io::Result<()> {
    let (mut from_runner, mut to_runner) = stream.into_split();
    let send_all = async {
        while let Some(next) = outgoing.recv().await {
            message::send(&mut to_runner, &next).await?;
        }
        Ok(())
    };
    let receive_all = async {
        loop {
            if let ToViewer::Frame(frame) = message::receive(&mut from_runner).await? {
                on_frame(frame);
            }
        }
    };
    tokio::select! {
        ended = send_all => ended,
        ended = receive_all => ended,
    }
}
