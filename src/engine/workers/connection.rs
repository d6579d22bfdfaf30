//! A runner's connection to its worker. A thread keeps it alive, and connects again after each cut.
//!
//! A worker freezes its sandboxes when it has heard nothing for a lease, and only a heartbeat thaws them. So once this side
//! has been silent for that long and has stopped trying, the run can do nothing more there, and may start elsewhere.

use std::collections::HashMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::kill;
use super::protocol::{RunOrders, RunnerRequest, RunnerService, WorkerRequest, WorkerStatus};
use super::transport::{ConnectError, Purpose, Transport, one_line};
use crate::engine::runner::session::SandboxId;
use crate::error::{Error, ErrorContext, Result};
use crate::link::resumable::ResumableStream;
use crate::link::{self, Link, LinkEnd};
use crate::os::thread::{self, lock};
use crate::os::{message, progress};

/// How long a heartbeat may still be on its way after its connection was closed here.
pub const LEASE_MARGIN: Duration = Duration::from_secs(2);

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(25);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(3);
/// How often a first connection is tried. sshd turns some away when many arrive at once.
const MAX_FIRST_TRIES: u32 = 12;
/// How long the worker gets to remove its files when the connection is closed. It goes on alone after that.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// Serves one connection that a sandbox has made to its runner.
pub type ServiceHandler = Arc<dyn Fn(RunnerService, UnixStream) + Send + Sync>;

/// What the connection's thread reports.
pub enum ContactChange {
    /// The run waits for its worker. The text follows the words "waits for".
    Waiting(String),
    Connected,
    /// No process of the run can do anything on the worker any more.
    Stopped,
}

/// What happens if the worker is out of reach before the first contact.
#[derive(Clone, Copy, PartialEq)]
pub enum OnOutage {
    Wait,
    Fail,
}

pub struct WorkerConnection {
    pub name: String,
    link: Link,
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Default)]
struct Shared {
    orders: watch::Sender<RunOrders>,
    contact: Mutex<Contact>,
    cuts: AtomicU32,
    services: Mutex<HashMap<SandboxId, ServiceHandler>>,
}

#[derive(Default)]
enum Contact {
    #[default]
    Absent,
    Connected,
    Failed(Error),
}

impl WorkerConnection {
    /// Starts connecting. Streams can be opened at once, and wait until the worker answers.
    pub fn open(
        transport: Transport,
        on_outage: OnOutage,
        report: impl Fn(ContactChange) + Send + 'static,
    ) -> Result<Self> {
        let name = transport.name.clone();
        let shared = Arc::<Shared>::default();
        let (stream, socket) = ResumableStream::new();
        let for_streams = shared.clone();
        let (link, carry_streams) = Link::over(socket, LinkEnd::Client, move |stream| {
            tokio::spawn(dispatch(for_streams.clone(), stream));
        });
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().cannot("connect to the worker")?;
        let mut supervisor = Supervisor {
            transport,
            on_outage,
            stream,
            shared: shared.clone(),
            report: Box::new(report),
            last_offer: None,
        };
        let serve = move || runtime.block_on(supervisor.run(carry_streams));
        let thread = thread::spawn("worker-link", serve).cannot("connect to the worker")?;
        Ok(Self { name, link, shared, thread: Mutex::new(Some(thread)) })
    }

    /// Passes on whether the run is paused or killed. A kill cannot be taken back.
    pub fn set_orders(&self, is_paused: bool, is_killed: bool) {
        self.shared.orders.send_if_modified(|orders| {
            let new = RunOrders { is_paused, is_killed: orders.is_killed || is_killed, ..*orders };
            std::mem::replace(orders, new) != new
        });
    }

    /// Opens a stream, and sends `request` on it.
    pub fn request(&self, request: &RunnerRequest) -> io::Result<UnixStream> {
        let stream = self.link.open()?;
        progress::while_waiting(|| message::write(&stream, request))?;
        Ok(stream)
    }

    /// Turns the failure of an exchange with the worker into an error that names its real cause.
    pub fn explain(&self, error: &io::Error) -> Error {
        self.failure().unwrap_or_else(|| Error {
            is_disk_full: crate::error::is_disk_full(error),
            ..Error::host(format!("on the worker {}: {}", self.name, one_line(&error.to_string())))
        })
    }

    /// Returns why the connection has been given up, if it has.
    pub fn failure(&self) -> Option<Error> {
        if let Contact::Failed(error) = &*lock(&self.shared.contact) { Some(error.clone()) } else { None }
    }

    pub fn is_connected(&self) -> bool {
        matches!(*lock(&self.shared.contact), Contact::Connected)
    }

    /// Returns how often the connection has been cut.
    pub fn cuts(&self) -> u32 {
        self.shared.cuts.load(Ordering::SeqCst)
    }

    /// Sets or removes the handler of the connections that a sandbox makes to its runner.
    pub fn set_handler(&self, sandbox: SandboxId, handler: Option<ServiceHandler>) {
        let mut services = lock(&self.shared.services);
        match handler {
            Some(handler) => services.insert(sandbox, handler),
            None => services.remove(&sandbox),
        };
    }

    /// Tells the worker to remove everything, and waits for that.
    pub fn close(&self) {
        self.shared.orders.send_modify(|orders| orders.is_over = true);
        if let Some(thread) = lock(&self.thread).take() {
            // A panic in the thread has been logged already.
            let _ = progress::while_waiting(|| thread.join());
        }
    }
}

impl Drop for WorkerConnection {
    fn drop(&mut self) {
        self.close();
    }
}

/// Passes a stream that the worker has opened to the sandbox that it names.
async fn dispatch(shared: Arc<Shared>, stream: UnixStream) -> io::Result<()> {
    let mut stream = link::into_async(stream)?;
    let WorkerRequest { sandbox, service } = message::receive(&mut stream).await?;
    let handler = lock(&shared.services).get(&sandbox).cloned();
    if let Some(handler) = handler {
        handler(service, stream.into_std()?);
    }
    Ok(())
}

struct Supervisor {
    transport: Transport,
    on_outage: OnOutage,
    stream: ResumableStream,
    shared: Arc<Shared>,
    report: Box<dyn Fn(ContactChange) + Send>,
    /// When the worker could last have got a heartbeat that lets its sandboxes run. Until it has answered one, it has none.
    last_offer: Option<Instant>,
}

impl Supervisor {
    async fn run(&mut self, carry_streams: impl Future<Output = io::Error>) {
        let mut carry_streams = Box::pin(carry_streams);
        let name = self.transport.name.clone();
        let mut orders = self.shared.orders.subscribe();
        let wait_for_close = async {
            let _ = orders.wait_for(|orders| orders.is_over).await;
            sleep(CLOSE_TIMEOUT).await;
        };
        let shared = self.shared.clone();
        let failure = tokio::select! {
            failure = self.keep_connected() => failure,
            error = &mut carry_streams => Error::host(format!("the worker {name} has broken the protocol: {error}")),
            () = wait_for_close => Error::host("the connection to the worker is closed"),
        };
        tracing::info!("the connection to the worker has ended: {}", failure.one_line());
        // Whatever waits for the worker goes on only when the run can no longer act there.
        if !shared.orders.borrow().is_over
            && let Some(time) = self.frozen_by()
        {
            (self.report)(ContactChange::Waiting(format!(
                "the lease of the worker {name} to expire: {}",
                failure.message
            )));
            sleep_until(time).await;
        }
        *lock(&shared.contact) = Contact::Failed(failure);
        (self.report)(ContactChange::Stopped);
        drop(carry_streams);
        self.transport.clean_up().await;
    }

    /// Returns when the worker has frozen its sandboxes at the latest, if it may have any.
    fn frozen_by(&self) -> Option<Instant> {
        let is_connected = matches!(*lock(&self.shared.contact), Contact::Connected);
        let last_offer = if is_connected { Some(Instant::now()) } else { self.last_offer };
        last_offer.map(|time| time + self.transport.limits.lease + LEASE_MARGIN)
    }

    /// Connects again and again, and returns why that has been given up.
    async fn keep_connected(&mut self) -> Error {
        let name = self.transport.name.clone();
        let limits = self.transport.limits;
        let mut cut_at = None;
        let mut failures = 0;
        let mut is_outage = false;
        let mut giving_up_since = None;
        loop {
            let mut orders = self.shared.orders.subscribe();
            let frozen_by = self.frozen_by();
            let give_up = async {
                let abandoned = cut_at.map_or(Duration::MAX, |time: Instant| {
                    (limits.lease + limits.abandon_after).saturating_sub(time.elapsed())
                });
                let told = timeout(abandoned, orders.wait_for(|orders| orders.is_killed || orders.is_over)).await;
                let is_over = told.is_ok_and(|orders| orders.is_ok_and(|orders| orders.is_over));
                if !is_over && let Some(frozen_by) = frozen_by {
                    // A kill must find the run still waiting for its worker, so that it can say so.
                    let noticed_at = *giving_up_since.get_or_insert_with(Instant::now);
                    sleep_until(frozen_by.max(noticed_at + kill::TIMEOUT + LEASE_MARGIN)).await;
                }
            };
            let purpose = if cut_at.is_some() { Purpose::Resume } else { Purpose::Start };
            let report_wait = |why| (self.report)(ContactChange::Waiting(format!("{why}, on {name}")));
            let attempt = async {
                if failures > 0 {
                    sleep((FIRST_RETRY_DELAY * 2u32.pow(failures.min(10))).min(MAX_RETRY_DELAY).min(limits.lease / 2))
                        .await;
                }
                self.transport.connect(purpose, &report_wait).await
            };
            let connected = tokio::select! {
                biased;
                () = give_up => return Error::host(format!("the worker {name} was out of reach for too long")),
                connected = attempt => connected,
            };
            failures += 1;
            let cause = match connected {
                Ok(mut connection) => {
                    let (error, has_answered) = self.carry(&mut connection).await;
                    if has_answered {
                        cut_at = Some(Instant::now());
                        failures = 0;
                        giving_up_since = None;
                    }
                    if error.kind() == io::ErrorKind::InvalidData || self.shared.orders.borrow().is_over {
                        return Error::host(format!("the worker {name} has broken the protocol: {error}"));
                    }
                    Error::host(format!("cannot reach the worker {name}: {}", connection.explain(&error).await))
                }
                Err(ConnectError::Gone { cause, has_stopped }) => {
                    self.last_offer.take_if(|_| has_stopped);
                    return cause;
                }
                Err(ConnectError::Outage(error)) if self.on_outage == OnOutage::Wait => {
                    is_outage = true;
                    error
                }
                Err(ConnectError::Lasting(error) | ConnectError::Outage(error)) if cut_at.is_none() => return error,
                Err(ConnectError::Lasting(error) | ConnectError::Outage(error) | ConnectError::Passing(error)) => error,
            };
            tracing::info!("{}", cause.message);
            if cut_at.is_some() || is_outage {
                let why = cause.message.strip_prefix(&format!("cannot reach the worker {name}: "));
                let why = why.unwrap_or(&cause.message);
                (self.report)(ContactChange::Waiting(format!("contact with its worker {name}: {why}")));
            } else if failures >= MAX_FIRST_TRIES {
                return cause;
            }
        }
    }

    /// Carries the link until the connection fails. Also returns whether the worker has answered at all.
    async fn carry(&mut self, connection: &mut super::transport::Connection) -> (io::Error, bool) {
        let was_killed = self.shared.orders.borrow().is_killed;
        let mut has_answered = false;
        let mut has_killed = false;
        let on_heartbeat = |status: WorkerStatus| {
            if !std::mem::replace(&mut has_answered, true) {
                *lock(&self.shared.contact) = Contact::Connected;
                (self.report)(ContactChange::Connected);
            }
            if status.has_killed && !has_killed && self.shared.orders.borrow().is_killed {
                has_killed = true;
                (self.report)(ContactChange::Stopped);
            }
        };
        let pipes = (&mut connection.from_worker, &mut connection.to_worker);
        let heartbeat = self.transport.limits.heartbeat();
        let error = self.stream.carry(pipes, heartbeat, self.shared.orders.subscribe(), on_heartbeat).await;
        *lock(&self.shared.contact) = Contact::Absent;
        self.shared.cuts.fetch_add(1, Ordering::SeqCst);
        if !was_killed && (has_answered || self.last_offer.is_some()) {
            self.last_offer = Some(Instant::now());
        }
        (error, has_answered)
    }
}
