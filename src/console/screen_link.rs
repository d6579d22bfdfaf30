//! The connection to the screen of a run that is being looked at.

use std::io;

use tokio::net::UnixStream;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::state::{Message, Post};
use crate::domain::run::RunId;
use crate::engine::ipc::live::LiveRun;
use crate::os::{message, socket};
use crate::terminal::screen::{ToRunner, ToViewer};

/// Dropping it closes the connection, once all has been sent.
pub struct Link {
    outbox: UnboundedSender<ToRunner>,
}

impl Link {
    /// Fails until the runner has opened its socket.
    pub fn connect(live: &LiveRun, post: Post) -> io::Result<Self> {
        let stream = socket::at(&live.screen_socket(), |path| std::os::unix::net::UnixStream::connect(path))?;
        stream.set_nonblocking(true)?;
        let (outbox, outgoing) = unbounded_channel();
        tokio::spawn(converse(UnixStream::from_std(stream)?, live.key, outgoing, post));
        Ok(Self { outbox })
    }

    pub fn send(&self, message: ToRunner) {
        let _ = self.outbox.send(message);
    }
}

async fn converse(
    stream: UnixStream,
    run: RunId,
    mut outgoing: UnboundedReceiver<ToRunner>,
    post: Post,
) -> io::Result<()> {
    let (mut from_runner, mut to_runner) = stream.into_split();
    let speak = async {
        while let Some(next) = outgoing.recv().await {
            message::send(&mut to_runner, &next).await?;
        }
        Ok(())
    };
    let listen = async {
        loop {
            if let ToViewer::Frame(frame) = message::receive(&mut from_runner).await? {
                let _ = post.send(Message::Frame(run, frame));
            }
        }
    };
    tokio::select! {
        ended = speak => ended,
        ended = listen => ended,
    }
}
