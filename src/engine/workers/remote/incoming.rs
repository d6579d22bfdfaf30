//! Handles what a sandbox on a worker reports. A worker may say only what a sandbox's own filter could.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{BufReader, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use crate::domain::change::FileOp;
use crate::domain::event::Event;
use crate::domain::gate::{Answerer, GateAnswer, GateKind, GateRequest};
use crate::domain::path::RelPath;
use crate::domain::role::Decision;
use crate::domain::text;
use crate::engine::approvals::grants::SharedGrants;
use crate::engine::approvals::pending;
use crate::engine::evidence::event_writer::EventWriter;
use crate::engine::runner::job::{Job, JobMessage};
use crate::engine::runner::session::SandboxId;
use crate::engine::workers::protocol::{Channel, FromSandbox, Json, ToSandbox};
use crate::engine::workers::transport::one_line;
use crate::gateway::Gateway;
use crate::os::message;
use crate::os::thread::lock;
use crate::policy::files::is_about_deleting;
use crate::sandbox::{CommandEnd, InitEvent};

const MAX_WAITING_CALLERS: usize = 10_000;
const MAX_RUNNING_COMMANDS: usize = 1000;

/// What the runner's threads share about one sandbox.
pub struct SandboxState {
    id: SandboxId,
    pub grants: SharedGrants,
    pub event_writer: EventWriter,
    pub gateway: OnceLock<Arc<Gateway>>,
    pub activity: Mutex<SandboxActivity>,
    sender: Sender<JobMessage>,
    outbox: Sender<ToSandbox>,
    outputs: Mutex<HashMap<Channel, CommandOutput>>,
    may_ask: bool,
}

pub struct SandboxActivity {
    pub last_call: Instant,
    pub last_start: Option<Instant>,
    /// When each command that has not ended started, by its pid on the worker.
    pub running: HashMap<i32, Instant>,
    pub programs_of_check: Option<BTreeSet<String>>,
    pub breach: Option<String>,
    /// Whether the sandbox has reported anything since its files were last saved.
    pub is_unsaved: bool,
    has_approved_command: bool,
}

/// Where a channel's output goes on this machine.
struct CommandOutput {
    file: Arc<File>,
    /// The task that passes on what is typed, if the channel is a terminal.
    input_task: Option<AbortHandle>,
}

impl Drop for CommandOutput {
    fn drop(&mut self) {
        self.input_task.iter().for_each(AbortHandle::abort);
    }
}

impl SandboxState {
    pub fn new(job: &Job, id: SandboxId, grants: SharedGrants, outbox: Sender<ToSandbox>, may_ask: bool) -> Self {
        let activity = SandboxActivity {
            last_call: Instant::now(),
            last_start: None,
            running: HashMap::new(),
            programs_of_check: None,
            breach: None,
            is_unsaved: false,
            has_approved_command: false,
        };
        Self {
            id,
            grants,
            event_writer: job.event_writer.clone(),
            gateway: OnceLock::new(),
            activity: Mutex::new(activity),
            sender: job.sender.clone(),
            outbox,
            outputs: Mutex::default(),
            may_ask,
        }
    }

    /// Queues a message for the sandbox, without waiting for the worker.
    pub fn send(&self, message: ToSandbox) {
        // If the stream has closed, `read_all` reports that.
        let _ = self.outbox.send(message);
    }

    pub fn add_output(&self, channel: Channel, file: File, input_task: Option<AbortHandle>) {
        lock(&self.outputs).insert(channel, CommandOutput { file: Arc::new(file), input_task });
    }

    pub fn report_end(&self, side_number: Option<u32>, end: CommandEnd) {
        self.report(Some(match side_number {
            Some(number) => InitEvent::SideEnded(number, end),
            None => InitEvent::Ended(end),
        }));
    }

    fn report(&self, event: Option<InitEvent>) {
        let mut outputs = lock(&self.outputs);
        match &event {
            Some(InitEvent::Ended(_) | InitEvent::Cleared) => drop(outputs.remove(&Channel::Main)),
            // A service that has put itself in the background goes on writing to its log.
            Some(InitEvent::SideEnded(number, _)) => {
                let channel = Channel::Side(*number);
                outputs
                    .retain(|other, output| *other != channel || output.file.metadata().is_ok_and(|it| it.is_file()));
            }
            None => {}
        }
        // Sending fails only if the runner is ending.
        let _ = self.sender.send(JobMessage::Sandbox(self.id, event));
    }

    /// Handles the sandbox's messages until it has ended, which `ended` is then told, or until its stream closes.
    pub fn read_all(self: Arc<Self>, stream: UnixStream, runtime: &Handle, ended: Sender<()>) {
        let mut stream = BufReader::new(stream);
        let mut callers = HashMap::<u32, AbortHandle>::new();
        let has_ended = loop {
            let message = match message::read(&mut stream) {
                Ok(message) => message,
                Err(error) => {
                    tracing::info!("the stream of a sandbox on the worker has closed: {error}");
                    break false;
                }
            };
            lock(&self.activity).is_unsaved = true;
            match message {
                FromSandbox::Events(Json(events)) => events.into_iter().for_each(|event| self.record(event)),
                FromSandbox::Output(channel, bytes) => {
                    let file = lock(&self.outputs).get(&channel).map(|output| output.file.clone());
                    // Output that nobody reads any more is dropped.
                    let _ = file.map(|file| (&*file).write_all(&bytes));
                }
                FromSandbox::ProgramsOfCheck(programs) => lock(&self.activity).programs_of_check = Some(programs),
                FromSandbox::Init(event) => self.report(event),
                FromSandbox::Breach(limit) => {
                    lock(&self.activity).breach.get_or_insert(one_line(&limit));
                    let _ = self.sender.send(JobMessage::Wake);
                }
                FromSandbox::Ask(number, Json(request)) => {
                    callers.retain(|_, task| !task.is_finished());
                    let request = self.acceptable(*request).filter(|_| callers.len() < MAX_WAITING_CALLERS);
                    callers.insert(number, runtime.spawn(self.clone().ask(number, request)).abort_handle());
                }
                FromSandbox::Withdraw(number) => callers.remove(&number).iter().for_each(AbortHandle::abort),
                FromSandbox::Ended { approved_paths } => {
                    self.accept_deletions(approved_paths);
                    break true;
                }
            }
        };
        lock(&self.outputs).clear();
        if has_ended {
            // Sending fails only if nobody waits for the end.
            let _ = ended.send(());
        } else {
            self.report(None);
        }
    }

    /// Records an event if it is of a kind that a sandbox causes. A verdict or an answer can come only from this machine.
    fn record(&self, event: Event) {
        let mut activity = lock(&self.activity);
        let now = Instant::now();
        match &event {
            Event::Command { pid, decision, .. } => {
                activity.last_call = now;
                if *decision != Decision::Deny {
                    activity.last_start = Some(now);
                    if activity.running.len() < MAX_RUNNING_COMMANDS {
                        activity.running.entry(*pid).or_insert(now);
                    }
                }
            }
            Event::Exit { pid, .. } => drop(activity.running.remove(pid)),
            Event::File { .. } => activity.last_call = now,
            Event::Connection { .. } | Event::Denial { .. } | Event::Note { .. } | Event::Resources { .. } => {}
            _ => return tracing::info!("the worker has sent an event that it may not send"),
        }
        self.event_writer.record(event);
    }

    /// Returns the request as the user may be asked it, or `None` if a worker may not ask that.
    fn acceptable(&self, request: GateRequest) -> Option<GateRequest> {
        let request = GateRequest { document: None, lesson: None, lifetime: None, reason: None, ..request };
        match request.kind {
            _ if !self.may_ask => None,
            // An approval covers the paths, so the card must name exactly those.
            GateKind::File if !request.paths.is_empty() => {
                Some(GateRequest { subject: text::paths(&request.paths), ..request })
            }
            GateKind::Command | GateKind::Network if request.paths.is_empty() => Some(request),
            _ => None,
        }
    }

    async fn ask(self: Arc<Self>, number: u32, request: Option<GateRequest>) {
        let is_command = request.as_ref().is_some_and(|request| request.kind == GateKind::Command);
        let answer = match request {
            Some(request) => pending::ask(&self.sender, request).await,
            None => GateAnswer::unanswered(Answerer::Role, "the developer cannot be asked about that".into()),
        };
        lock(&self.activity).has_approved_command |= is_command && answer.approved;
        let update = self.grants.lock().to_update();
        self.send(ToSandbox::Answer(number, Json((answer, update))));
    }

    /// Takes the worker's word for which files an approved command has deleted, if the user has approved a command.
    fn accept_deletions(&self, mut paths: Vec<(String, RelPath)>) {
        let mut grants = self.grants.lock();
        let has_approved_command = lock(&self.activity).has_approved_command
            || grants.permissions.answers().any(|answer| answer.approved && answer.kind == GateKind::Command);
        paths.retain(|(rule, path)| {
            let ruling = grants.permissions.file(path, FileOp::Delete);
            has_approved_command && is_about_deleting(&ruling) && ruling.rule == *rule
        });
        grants.approved_paths.extend(paths);
    }
}
