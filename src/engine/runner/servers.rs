//! A live run's two sockets: its screen for consoles, and the one that its agent reports and asks through.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Semaphore, oneshot, watch};

use super::background::Background;
use super::job::{Job, Signal};
use crate::agent::protocol::{AgentRequest, MAX_REQUEST_BYTES, RunnerReply};
use crate::domain::event::Event;
use crate::domain::gate::{self, GateKind};
use crate::engine::approvals::pending;
use crate::engine::evidence::journal::Journal;
use crate::error::{ErrorContext, Result};
use crate::os::{message, socket};
use crate::terminal::live::LiveScreen;
use crate::terminal::screen::{ToRunner, ToViewer};

/// However fast a program writes, a viewer gets no more frames than this allows.
const FRAME_GAP: Duration = Duration::from_millis(16);

/// Typing with no longer pause than this is one event.
const TYPING_GAP: Duration = Duration::from_secs(10);

/// An agent must not be able to use up the runner's descriptors.
const MOST_AGENT_CONNECTIONS: usize = 48;

/// Dropping it closes both sockets and all their connections.
pub struct Servers {
    _background: Background,
}

impl Servers {
    pub fn start(job: &Job, screen: Arc<LiveScreen>, agent_socket: &Path) -> Result<Self> {
        let start = || {
            let background = Background::start()?;
            let runtime = background.runtime.clone();
            let _entered = runtime.enter();
            let viewers = socket::bind(&job.live.screen_socket(), |path| UnixListener::bind(path))?;
            let agents = socket::bind(agent_socket, |path| UnixListener::bind(path))?;
            runtime.spawn(serve_viewers(viewers, screen, job.journal.clone()));
            runtime.spawn(serve_agent(agents, job.post.clone(), job.task.role.name.clone()));
            io::Result::Ok(Self { _background: background })
        };
        start().cannot("open the run's sockets")
    }
}

async fn serve_viewers(listener: UnixListener, screen: Arc<LiveScreen>, journal: Journal) {
    while let Ok((stream, _)) = listener.accept().await {
        tokio::spawn(serve_viewer(stream, screen.clone(), journal.clone()));
    }
}

async fn serve_viewer(stream: UnixStream, screen: Arc<LiveScreen>, journal: Journal) -> io::Result<()> {
    let (mut from_viewer, mut to_viewer) = stream.into_split();
    let (wish, mut wished) = watch::channel(None);
    let listen = async {
        let mut last_typed: Option<Instant> = None;
        loop {
            match message::receive(&mut from_viewer).await? {
                ToRunner::View(viewing) => {
                    screen.resize(viewing.size);
                    wish.send_replace(Some(viewing));
                }
                ToRunner::Input(bytes) => {
                    if last_typed.replace(Instant::now()).is_none_or(|last| last.elapsed() > TYPING_GAP) {
                        journal.record(Event::Typed);
                    }
                    screen.clear_bell();
                    screen.send_input(bytes);
                }
            }
        }
    };
    let tell = async {
        let mut changes = screen.subscribe();
        loop {
            changes.mark_unchanged();
            let viewing = wished.borrow_and_update().clone();
            message::send(
                &mut to_viewer,
                &viewing.map_or(ToViewer::Output, |it| ToViewer::Frame(screen.frame(it.scroll, &it.search))),
            )
            .await?;
            tokio::time::sleep(FRAME_GAP).await;
            tokio::select! {
                _ = changes.changed() => {}
                _ = wished.changed() => {}
            }
        }
    };
    // What a viewer typed just before it left is still taken.
    tokio::select! {
        biased;
        ended = listen => ended,
        ended = tell => ended,
    }
}

async fn serve_agent(listener: UnixListener, post: Sender<Signal>, role: String) {
    let slots = Arc::new(Semaphore::new(MOST_AGENT_CONNECTIONS));
    while let (Ok(place), Ok((stream, _))) = (slots.clone().acquire_owned().await, listener.accept().await) {
        let (post, role) = (post.clone(), role.clone());
        tokio::spawn(async move {
            let _ = answer_agent(stream, &post, &role).await;
            drop(place);
        });
    }
}

async fn answer_agent(mut stream: UnixStream, post: &Sender<Signal>, role: &str) -> io::Result<()> {
    let mut line = Vec::new();
    BufReader::new((&mut stream).take(MAX_REQUEST_BYTES)).read_until(b'\n', &mut line).await?;
    let reply = match AgentRequest::parse(&line) {
        Err(flaw) => RunnerReply::Refused(flaw),
        Ok(request) => tokio::select! {
            biased;
            reply = reply_to(request, post, role) => reply,
            // The agent sends nothing more, so this is its hanging up.
            _ = stream.read_u8() => return Ok(()),
        },
    };
    stream.write_all(format!("{}\n", serde_json::to_string(&reply)?).as_bytes()).await
}

async fn reply_to(request: AgentRequest, post: &Sender<Signal>, role: &str) -> RunnerReply {
    let request = match request {
        AgentRequest::Ask(question) => {
            gate::GateRequest::new(GateKind::Question, question, "the agent's question".into(), String::new())
        }
        AgentRequest::Permission { permission: wish, reason } => {
            let rule = format!("the role {role}");
            gate::GateRequest {
                why: Some(reason),
                ..gate::GateRequest::new(GateKind::Request, wish.to_string(), rule, wish.to_string())
            }
        }
        request => {
            let (tell, reply) = oneshot::channel();
            let _ = post.send(Signal::Agent(request, tell));
            return reply
                .await
                .unwrap_or_else(|_| RunnerReply::Refused("the run is ending, and could not take it".into()));
        }
    };
    match pending::ask(post, request).await {
        answer if answer.approved => RunnerReply::Approved(answer.reason),
        answer => RunnerReply::Refused(answer.explanation()),
    }
}
