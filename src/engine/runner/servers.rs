//! A live run's sockets. They serve its screen to consoles, and take the user's commands and its agent's requests.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Semaphore, oneshot, watch};

use super::background::BackgroundRuntime;
use super::job::{Job, JobMessage};
use crate::agent::protocol::{AgentRequest, MAX_REQUEST_BYTES, RunnerReply};
use crate::domain::event::Event;
use crate::domain::gate::{self, GateKind};
use crate::engine::approvals::pending;
use crate::engine::evidence::event_writer::EventWriter;
use crate::engine::ipc::commands::CommandResponder;
use crate::error::{ErrorContext, Result};
use crate::os::{message, socket};
use crate::terminal::live::LiveScreen;
use crate::terminal::screen::{ToRunner, ToViewer};

/// The shortest time between two frames to a viewer, however fast a program writes.
const FRAME_GAP: Duration = Duration::from_millis(16);

/// Typing without a pause longer than this is recorded as one event.
const TYPING_GAP: Duration = Duration::from_secs(10);

/// The most connections from the agent at once, so that it cannot use up the runner's file descriptors.
const MAX_AGENT_CONNECTIONS: usize = 48;

/// A handle on the servers. Dropping it closes the sockets and all their connections.
pub struct RunSockets {
    _background: BackgroundRuntime,
}

impl RunSockets {
    pub fn start(job: &Job, screen: Arc<LiveScreen>, agent_socket: &Path) -> Result<Self> {
        let start = || {
            let background = BackgroundRuntime::start()?;
            let runtime = background.handle.clone();
            let _entered = runtime.enter();
            let commands = socket::bind(&job.live_directory.command_socket(), |path| UnixListener::bind(path))?;
            let viewers = socket::bind(&job.live_directory.screen_socket(), |path| UnixListener::bind(path))?;
            let agents = socket::bind(agent_socket, |path| UnixListener::bind(path))?;
            runtime.spawn(serve_commands(commands, job.sender.clone()));
            runtime.spawn(serve_viewers(viewers, screen, job.event_writer.clone()));
            runtime.spawn(serve_agent(agents, job.sender.clone(), job.task.role.name.clone()));
            io::Result::Ok(Self { _background: background })
        };
        start().cannot("open the run's sockets")
    }
}

async fn serve_commands(listener: UnixListener, sender: Sender<JobMessage>) {
    while let Ok((mut stream, _)) = listener.accept().await {
        let sender = sender.clone();
        tokio::spawn(async move {
            let (responder, reply) = oneshot::channel();
            // If the run ends first, the responder is dropped, and the connection closes without a reply.
            let _ = sender.send(JobMessage::Command(message::receive(&mut stream).await?, CommandResponder(responder)));
            message::send(&mut stream, &reply.await.map_err(io::Error::other)?).await
        });
    }
}

async fn serve_viewers(listener: UnixListener, screen: Arc<LiveScreen>, event_writer: EventWriter) {
    while let Ok((stream, _)) = listener.accept().await {
        tokio::spawn(serve_viewer(stream, screen.clone(), event_writer.clone()));
    }
}

async fn serve_viewer(stream: UnixStream, screen: Arc<LiveScreen>, event_writer: EventWriter) -> io::Result<()> {
    let (mut from_viewer, mut to_viewer) = stream.into_split();
    let (viewport_sender, mut viewport_receiver) = watch::channel(None);
    let receive_input = async {
        let mut last_typed: Option<Instant> = None;
        loop {
            match message::receive(&mut from_viewer).await? {
                ToRunner::View(viewport) => {
                    screen.resize(viewport.size);
                    viewport_sender.send_replace(Some(viewport));
                }
                ToRunner::Input(bytes) => {
                    if last_typed.replace(Instant::now()).is_none_or(|last| last.elapsed() > TYPING_GAP) {
                        event_writer.record(Event::Typed);
                    }
                    screen.type_input(bytes);
                }
            }
        }
    };
    let send_frames = async {
        let mut changes = screen.subscribe();
        loop {
            changes.mark_unchanged();
            let viewport = viewport_receiver.borrow_and_update().clone();
            let update = match viewport {
                Some(viewport) => ToViewer::Frame(screen.frame(viewport.scroll, &viewport.search)),
                None => ToViewer::Output,
            };
            message::send(&mut to_viewer, &update).await?;
            tokio::time::sleep(FRAME_GAP).await;
            tokio::select! {
                _ = changes.changed() => {}
                _ = viewport_receiver.changed() => {}
            }
        }
    };
    // Input is polled first, so that what a viewer typed just before it left is still delivered.
    tokio::select! {
        biased;
        ended = receive_input => ended,
        ended = send_frames => ended,
    }
}

async fn serve_agent(listener: UnixListener, sender: Sender<JobMessage>, role: String) {
    let permits = Arc::new(Semaphore::new(MAX_AGENT_CONNECTIONS));
    while let (Ok(permit), Ok((stream, _))) = (permits.clone().acquire_owned().await, listener.accept().await) {
        let sender = sender.clone();
        let role = role.clone();
        tokio::spawn(async move {
            let _ = answer_agent(stream, &sender, &role).await;
            drop(permit);
        });
    }
}

async fn answer_agent(mut stream: UnixStream, sender: &Sender<JobMessage>, role: &str) -> io::Result<()> {
    let mut line = Vec::new();
    BufReader::new((&mut stream).take(MAX_REQUEST_BYTES)).read_until(b'\n', &mut line).await?;
    let reply = match AgentRequest::parse(&line) {
        Err(problem) => RunnerReply::Refused(problem),
        Ok(request) => tokio::select! {
            biased;
            reply = reply_to(request, sender, role) => reply,
            // The agent sends nothing more, so this read returns only when it disconnects.
            _ = stream.read_u8() => return Ok(()),
        },
    };
    stream.write_all(format!("{}\n", serde_json::to_string(&reply)?).as_bytes()).await
}

async fn reply_to(request: AgentRequest, sender: &Sender<JobMessage>, role: &str) -> RunnerReply {
    let request = match request {
        AgentRequest::Ask(question) => {
            gate::GateRequest::new(GateKind::Question, question, "the agent's question".into(), String::new())
        }
        AgentRequest::Permission { permission, reason } => {
            let rule = format!("the role {role}");
            gate::GateRequest {
                reason: Some(reason),
                ..gate::GateRequest::new(GateKind::Request, permission.to_string(), rule, permission.to_string())
            }
        }
        request => {
            let (reply_sender, reply) = oneshot::channel();
            let _ = sender.send(JobMessage::Agent(request, reply_sender));
            return reply
                .await
                .unwrap_or_else(|_| RunnerReply::Refused("the run is ending, and could not take it".into()));
        }
    };
    match pending::ask(sender, request).await {
        answer if answer.approved => RunnerReply::Approved(answer.reason),
        answer => RunnerReply::Refused(answer.explanation()),
    }
}
