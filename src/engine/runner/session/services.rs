//! Runs a task's services in one sandbox: starts each, waits until it is ready, and keeps its log.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use super::{CommandOutcome, SandboxSession};
use crate::domain::change::Digest;
use crate::domain::event::Event;
use crate::domain::run::{CheckResult, ExitStatus};
use crate::domain::task::{Budget, Service, TaskCommand};
use crate::domain::text;
use crate::engine::runner::job::Job;
use crate::engine::verify::capture::{self, OutputCapture};
use crate::error::{ErrorContext, Result};
use crate::sandbox::{CommandEnd, CommandStdio};
use crate::secrets;
use crate::workspace::home::SandboxHome;

/// How long a service without a readiness check is watched for an early failure.
const STARTUP_GRACE: Duration = Duration::from_millis(300);
/// The first and the longest delay between two runs of a readiness check.
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(25);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(1);

/// One service of a sandbox, with its current state.
pub struct ServiceProcess {
    service: Service,
    /// The service's log, which is in the sandbox's HOME so that the agent can read it too.
    log: File,
    state: ServiceState,
    exit: Option<ExitStatus>,
    startup_time: Duration,
    /// How the service failed after it was ready. Only the checks can say whether that matters.
    late_failure: Option<String>,
    /// The output of the last failed readiness check. It is cleared once the service is ready.
    readiness_output: Vec<u8>,
}

#[derive(PartialEq)]
enum ServiceState {
    Unstarted,
    Starting,
    Ready,
    /// The service was killed along with a check that had to be ended.
    KilledWithCheck,
    Failed(String),
}

fn log_path(service: &str) -> String {
    format!("~/services/{service}.log")
}

/// Creates the log of each of the task's services. Call this before anything runs in the sandbox.
pub fn prepare_all(job: &Job, sandbox_directory: &Path) -> Result<Vec<ServiceProcess>> {
    let open = |service: &Service| {
        let log = SandboxHome::open(sandbox_directory).and_then(|home| home.create_log(&log_path(&service.name)));
        let log = log.cannot("make a service's log")?;
        let service = service.clone();
        Ok(ServiceProcess {
            service,
            log,
            state: ServiceState::Unstarted,
            exit: None,
            startup_time: Duration::ZERO,
            late_failure: None,
            readiness_output: Vec::new(),
        })
    };
    job.current_spec()?.services.iter().map(open).collect()
}

impl SandboxSession<'_> {
    /// Starts the services that are not running, each once the one before it is ready. Returns the outcome that
    /// interrupted this, if any did.
    pub fn start_services(&mut self) -> Result<Option<CommandOutcome>> {
        // The monitor is set aside, because silence before the agent starts does not mean that it waits for the user.
        let monitor = self.monitor.take();
        let interruption = (0..self.services.len()).find_map(|index| self.start_service(index).transpose());
        self.monitor = monitor;
        interruption.transpose()
    }

    fn start_service(&mut self, index: usize) -> Result<Option<CommandOutcome>> {
        let process = &mut self.services[index];
        if process.state == ServiceState::Ready {
            return Ok(None);
        }
        let Service { name, run, ready, timeout } = process.service.clone();
        let started_at = self.time_used;
        self.job.set_activity(format!("starting {name}"))?;
        self.job.event_writer.record(Event::Step { name: format!("service {name}"), command: run.clone() });
        let command = TaskCommand::Shell(run).argv().into();
        self.sandbox.run_service(index as u32, command, &log_path(&name), process.log.as_fd());
        process.state = ServiceState::Starting;

        let interruption = match ready {
            Some(line) => self.await_readiness(index, &line, started_at + timeout)?,
            None => match self.supervise(until(started_at + STARTUP_GRACE))? {
                CommandOutcome::OutOfTime(_) => None,
                outcome => Some(outcome),
            },
        };
        let process = &mut self.services[index];
        process.startup_time = self.time_used - started_at;
        let failure = match (&process.state, interruption) {
            (_, Some(CommandOutcome::Killed(reason))) => return Ok(Some(CommandOutcome::Killed(reason))),
            (ServiceState::Failed(why), _) => why.clone(),
            (_, Some(CommandOutcome::OverLimit(limit))) => format!("went over {limit}"),
            (_, Some(_)) => format!("was not ready within {}", text::duration(timeout)),
            (_, None) => {
                process.state = ServiceState::Ready;
                process.readiness_output = Vec::new();
                return Ok(None);
            }
        };
        process.state = ServiceState::Failed(failure.clone());
        Ok(Some(CommandOutcome::Ended(CommandEnd::NotStarted(format!("the service {name} {failure}")))))
    }

    /// Repeats the readiness check `line`. Returns `None` once it has passed or the service has failed, and otherwise
    /// the outcome that ended the wait.
    fn await_readiness(&mut self, index: usize, line: &str, deadline: Duration) -> Result<Option<CommandOutcome>> {
        let mut delay = FIRST_RETRY_DELAY;
        while self.services[index].state == ServiceState::Starting {
            let capture = OutputCapture::start().cannot("capture a check's output")?;
            self.sandbox.run(TaskCommand::Shell(line.into()).argv().into(), CommandStdio::Output(capture.input()));
            match self.supervise(until(deadline))? {
                CommandOutcome::Ended(CommandEnd::Exited(ExitStatus::Code(0))) => break,
                CommandOutcome::Ended(_) => self.services[index].readiness_output = capture.finish(),
                other => return Ok(Some(other)),
            }
            match self.supervise(until(deadline.min(self.time_used + delay)))? {
                CommandOutcome::OutOfTime(_) if self.time_used < deadline => delay = MAX_RETRY_DELAY.min(delay * 2),
                other => return Ok(Some(other)),
            }
        }
        Ok(None)
    }
}

impl ServiceProcess {
    /// Records that the service's process has ended. Exit status 0 is not a failure, because the service may have put
    /// itself in the background.
    pub fn record_end(&mut self, ended: CommandEnd) {
        let failure = match ended {
            CommandEnd::Exited(exit) => {
                self.exit = Some(exit);
                (exit.code() != 0).then(|| format!("ended with {exit}"))
            }
            CommandEnd::NotStarted(cause) => Some(format!("did not run: {cause}")),
        };
        match failure {
            Some(failure) if self.state == ServiceState::Starting => {
                self.state = ServiceState::Failed(format!("{failure} before it was ready"))
            }
            failure => self.late_failure = failure,
        }
    }

    /// Records that the service was killed along with a check, so that it is started again.
    pub fn record_killed_with_check(&mut self) {
        if self.state == ServiceState::Ready {
            self.state = ServiceState::KilledWithCheck;
        }
    }

    /// Stores the service's log as evidence and returns its result, if it was ever started. Call this once the sandbox
    /// is gone.
    pub fn conclude(&self, job: &Job) -> Option<CheckResult> {
        let failure = match &self.state {
            ServiceState::Unstarted => return None,
            ServiceState::Starting => Some("was not ready when the run ended".into()),
            ServiceState::Failed(why) => Some(why.clone()),
            ServiceState::Ready | ServiceState::KilledWithCheck => None,
        };
        let mut log = self.read_log();
        if !self.readiness_output.is_empty() {
            log.extend([b"[checkrein: its readiness check last printed]\n", &self.readiness_output[..]].concat());
        }
        let log = secrets::masker().mask_bytes(&log);
        let output = store_log(job, &log);
        if let Err(error) = &output {
            job.record_run_note(format!("the log of the service {} was not stored: {error}", self.service.name));
        }
        let result = CheckResult {
            hidden: false,
            tests: None,
            name: format!("service {}", self.service.name),
            optional: failure.is_none() && self.late_failure.is_some(),
            exit_code: self.exit.map(ExitStatus::code),
            failure: failure.or(self.late_failure.clone()),
            millis: u64::try_from(self.startup_time.as_millis()).unwrap_or(u64::MAX),
            // The service's failure must still count if its log is lost.
            output: output.unwrap_or_else(|_| Digest::of(&[])),
        };
        job.event_writer.record(Event::Service { result: result.clone() });
        Some(result)
    }

    /// Reads the start and the end of the log, and leaves out the middle of a long one.
    fn read_log(&self) -> Vec<u8> {
        let read = |from: u64, to: u64| {
            let mut part = vec![0; (to - from) as usize];
            match self.log.read_exact_at(&mut part, from) {
                Ok(()) => part,
                Err(error) => format!("[checkrein cannot read this part of the log: {error}]\n").into_bytes(),
            }
        };
        let length = self.log.metadata().map_or(0, |metadata| metadata.len());
        let head = length.min(capture::HEAD_BYTES as u64);
        let tail = length.saturating_sub(capture::TAIL_BYTES as u64).max(head);
        [read(0, head), capture::omission_marker((tail - head) as usize), read(tail, length)].concat()
    }
}

/// Stores a service's log as a blob, and syncs it to the disk.
fn store_log(job: &Job, log: &[u8]) -> std::io::Result<Digest> {
    let digest = job.blobs.put(log)?;
    job.blobs.sync()?;
    Ok(digest)
}

/// Returns a budget that ends when the session has used `time`.
fn until(time: Duration) -> Budget {
    Budget { time: Some(time), ..Budget::default() }
}
