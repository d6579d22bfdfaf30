//! A live run's two sockets: its screen for consoles, and the one that its agent reports through.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Semaphore, oneshot, watch};

use super::job::{Job, Signal};
use super::journal::Journal;
use crate::domain::event::Event;
use crate::error::{Attempt, Result};
use crate::ipc::agent::{LONGEST_REQUEST, Reply, Request};
use crate::ipc::screen::{ToRunner, ToViewer};
use crate::ipc::{message, socket};
use crate::terminal::live::Screen;

/// However fast a program writes, a viewer gets no more frames than this allows.
const FRAME_GAP: Duration = Duration::from_millis(16);

/// Typing with no longer pause than this is one event.
const TYPING_GAP: Duration = Duration::from_secs(10);

/// An agent must not be able to use up the runner's descriptors.
const MOST_AGENT_CONNECTIONS: usize = 16;

/// Dropping it closes both sockets and all their connections.
pub struct Servers {
    _stop: oneshot::Sender<()>,
}

impl Servers {
    pub fn start(job: &Job, screen: Arc<Screen>, agent_socket: &Path) -> Result<Self> {
        let start = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
            let entered = runtime.enter();
            let viewers = socket::bind(&job.live.screen_socket(), |path| UnixListener::bind(path))?;
            let agents = socket::bind(agent_socket, |path| UnixListener::bind(path))?;
            drop(entered);
            runtime.spawn(serve_viewers(viewers, screen, job.journal.clone()));
            runtime.spawn(serve_agent(agents, job.post.clone()));
            let (stop, stopped) = oneshot::channel();
            std::thread::Builder::new().spawn(move || runtime.block_on(stopped))?;
            io::Result::Ok(Self { _stop: stop })
        };
        start().cannot("open the run's sockets")
    }
}

async fn serve_viewers(listener: UnixListener, screen: Arc<Screen>, journal: Journal) {
    while let Ok((stream, _)) = listener.accept().await {
        tokio::spawn(serve_viewer(stream, screen.clone(), journal.clone()));
    }
}

async fn serve_viewer(stream: UnixStream, screen: Arc<Screen>, journal: Journal) -> io::Result<()> {
    let (mut from_viewer, mut to_viewer) = stream.into_split();
    let (wish, mut wished) = watch::channel(None);
    let listen = async {
        let mut last_typed: Option<Instant> = None;
        loop {
            match message::receive(&mut from_viewer).await? {
                ToRunner::View { size, scroll } => {
                    screen.resize(size);
                    wish.send_replace(Some(scroll));
                }
                ToRunner::Input(bytes) => {
                    if last_typed.replace(Instant::now()).is_none_or(|last| last.elapsed() > TYPING_GAP) {
                        journal.record(Event::Typed);
                    }
                    screen.send(bytes);
                }
            }
        }
    };
    let tell = async {
        let mut changes = screen.changes();
        loop {
            changes.mark_unchanged();
            let scroll = *wished.borrow_and_update();
            message::send(
                &mut to_viewer,
                &scroll.map_or(ToViewer::Output, |scroll| ToViewer::Frame(screen.frame(scroll))),
            )
            .await?;
            tokio::time::sleep(FRAME_GAP).await;
            tokio::select! {
                _ = changes.changed() => {}
                _ = wished.changed() => {}
            }
        }
    };
    tokio::select! {
        ended = listen => ended,
        ended = tell => ended,
    }
}

async fn serve_agent(listener: UnixListener, post: Sender<Signal>) {
    let places = Arc::new(Semaphore::new(MOST_AGENT_CONNECTIONS));
    while let (Ok(place), Ok((stream, _))) = (places.clone().acquire_owned().await, listener.accept().await) {
        let post = post.clone();
        tokio::spawn(async move {
            let _ = answer_agent(stream, post).await;
            drop(place);
        });
    }
}

async fn answer_agent(mut stream: UnixStream, post: Sender<Signal>) -> io::Result<()> {
    let mut line = Vec::new();
    BufReader::new((&mut stream).take(LONGEST_REQUEST)).read_until(b'\n', &mut line).await?;
    let reply = match serde_json::from_slice(&line) {
        Err(error) => Reply::Refused(format!("the request cannot be read: {error}")),
        Ok(Request::Report(statement)) => match statement.flaw() {
            Some(flaw) => Reply::Refused(flaw),
            None => {
                let (tell, stored) = oneshot::channel();
                let _ = post.send(Signal::Report(statement, tell));
                stored
                    .await
                    .map_or_else(|_| Reply::Refused("the report could not be stored".into()), |()| Reply::Recorded)
            }
        },
    };
    stream.write_all(format!("{}\n", serde_json::to_string(&reply)?).as_bytes()).await
}
