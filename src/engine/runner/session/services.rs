//! A task's services in one sandbox: starting each, waiting until it is ready, and keeping its log.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use super::{Outcome, Session};
use crate::domain::event::Event;
use crate::domain::run::{CheckResult, ExitStatus};
use crate::domain::task::{Budget, Service, TaskCommand};
use crate::domain::text;
use crate::engine::runner::job::Job;
use crate::engine::verify::capture::{self, Capture};
use crate::error::{ErrorContext, Result};
use crate::sandbox::{CommandEnd, CommandStdio};
use crate::secrets;
use crate::workspace::home::SandboxHome;

/// For one with no readiness check to fail in.
const GRACE: Duration = Duration::from_millis(300);
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct Running {
    service: Service,
    /// In the sandbox's HOME, where the agent can read it too.
    log: File,
    state: State,
    exit: Option<ExitStatus>,
    waited: Duration,
    /// How it failed after it was ready. Only the checks can say whether that matters.
    lapse: Option<String>,
    /// What its readiness check last printed, while that fails.
    last_try: Vec<u8>,
}

#[derive(PartialEq)]
enum State {
    Unstarted,
    Starting,
    Ready,
    /// Along with a check that had to be ended.
    Cleared,
    Failed(String),
}

/// Call before anything runs in the sandbox.
pub fn of(job: &Job, scratch: &Path) -> Result<Vec<Running>> {
    let open = |service: &Service| {
        let log =
            SandboxHome::open(scratch).and_then(|home| home.create_log(&format!("~/services/{}.log", service.name)));
        let (log, service) = (log.cannot("make a service's log")?, service.clone());
        Ok(Running {
            service,
            log,
            state: State::Unstarted,
            exit: None,
            waited: Duration::ZERO,
            lapse: None,
            last_try: Vec::new(),
        })
    };
    job.task.spec.services.iter().map(open).collect()
}

impl Session<'_> {
    /// Starts those that are not running, each once the one before it is ready. Gives what cut that short, if anything did.
    pub fn start_services(&mut self) -> Result<Option<Outcome>> {
        // Until the agent starts, no silence means that it waits for the developer.
        let monitor = self.monitor.take();
        let block_reason = (0..self.services.len()).find_map(|place| self.start_service(place).transpose());
        self.monitor = monitor;
        block_reason.transpose()
    }

    fn start_service(&mut self, place: usize) -> Result<Option<Outcome>> {
        let running = &mut self.services[place];
        if running.state == State::Ready {
            return Ok(None);
        }
        let (Service { name, run, ready, timeout }, began) = (running.service.clone(), self.spent);
        self.job.doing(format!("starting {name}"))?;
        self.job.journal.record(Event::Step { name: format!("service {name}"), command: run.clone() });
        let _ = self.sandbox.run_side_command(
            place as u32,
            TaskCommand::Shell(run).argv().into(),
            CommandStdio::Output(running.log.as_fd()),
        );
        running.state = State::Starting;

        let block_reason = match ready {
            Some(line) => self.await_readiness(place, &line, began + timeout)?,
            None => {
                Some(self.supervise(until(began + GRACE))?).filter(|outcome| !matches!(outcome, Outcome::OutOfTime(_)))
            }
        };
        let running = &mut self.services[place];
        running.waited = self.spent - began;
        let failure = match (&running.state, block_reason) {
            (_, Some(Outcome::Killed(reason))) => return Ok(Some(Outcome::Killed(reason))),
            (State::Failed(why), _) => why.clone(),
            (_, Some(Outcome::OverLimit(limit))) => format!("went over {limit}"),
            (_, Some(_)) => format!("was not ready within {}", text::duration(timeout)),
            (_, None) => {
                (running.state, running.last_try) = (State::Ready, Vec::new());
                return Ok(None);
            }
        };
        running.state = State::Failed(failure.clone());
        Ok(Some(Outcome::Ended(CommandEnd::NotStarted(format!("the service {name} {failure}")))))
    }

    /// `None` once `line` has passed, or the service has failed.
    fn await_readiness(&mut self, place: usize, line: &str, deadline: Duration) -> Result<Option<Outcome>> {
        let mut pause = FIRST_PAUSE;
        while self.services[place].state == State::Starting {
            let capture = Capture::start().cannot("capture a check's output")?;
            let _ =
                self.sandbox.run(TaskCommand::Shell(line.into()).argv().into(), CommandStdio::Output(capture.input()));
            match self.supervise(until(deadline))? {
                Outcome::Ended(CommandEnd::Exited(ExitStatus::Code(0))) => break,
                Outcome::Ended(_) => self.services[place].last_try = capture.finish(),
                other => return Ok(Some(other)),
            }
            match self.supervise(until(deadline.min(self.spent + pause)))? {
                Outcome::OutOfTime(_) if self.spent < deadline => pause = LONGEST_PAUSE.min(pause * 2),
                other => return Ok(Some(other)),
            }
        }
        Ok(None)
    }
}

impl Running {
    /// Exit status 0 may mean that it has put itself in the background.
    pub fn ended(&mut self, ended: CommandEnd) {
        let how = match ended {
            CommandEnd::Exited(exit) => {
                Some(*self.exit.insert(exit)).filter(|exit| exit.code() != 0).map(|it| format!("ended with {it}"))
            }
            CommandEnd::NotStarted(cause) => Some(format!("did not run: {cause}")),
        };
        match how {
            Some(how) if self.state == State::Starting => {
                self.state = State::Failed(format!("{how} before it was ready"))
            }
            how => self.lapse = how,
        }
    }

    pub fn cleared(&mut self) {
        if self.state == State::Ready {
            self.state = State::Cleared;
        }
    }

    /// Call once the sandbox is gone. Puts its log in the evidence, if it was ever started.
    pub fn conclude(&self, job: &Job) -> Option<CheckResult> {
        let failure = match &self.state {
            State::Unstarted => return None,
            State::Starting => Some("was not ready when the run ended".into()),
            State::Failed(why) => Some(why.clone()),
            State::Ready | State::Cleared => None,
        };
        let mut log = self.read_log();
        if !self.last_try.is_empty() {
            log.extend([b"[checkrein: its readiness check last printed]\n", &self.last_try[..]].concat());
        }
        let log = secrets::masker().mask_bytes(&log);
        let output = job.blobs.put(&log[..]).and_then(|output| job.blobs.sync().map(|()| output));
        if let Err(error) = &output {
            job.note(format!("the log of the service {} was not stored: {error}", self.service.name));
        }
        let result = CheckResult {
            name: format!("service {}", self.service.name),
            optional: failure.is_none() && self.lapse.is_some(),
            exit_code: self.exit.map(ExitStatus::code),
            failure: failure.or(self.lapse.clone()),
            millis: u64::try_from(self.waited.as_millis()).unwrap_or(u64::MAX),
            // What it failed by must count, though its log is lost.
            output: output.unwrap_or_else(|_| crate::domain::change::Digest::of(&[])),
        };
        job.journal.record(Event::Service { result: result.clone() });
        Some(result)
    }

    fn read_log(&self) -> Vec<u8> {
        let read = |from: u64, to: u64| {
            let mut part = vec![0; (to - from) as usize];
            match self.log.read_exact_at(&mut part, from) {
                Ok(()) => part,
                Err(error) => format!("[checkrein cannot read this part of the log: {error}]\n").into_bytes(),
            }
        };
        let length = self.log.metadata().map_or(0, |about| about.len());
        let head = length.min(capture::HEAD as u64);
        let tail = length.saturating_sub(capture::TAIL as u64).max(head);
        [read(0, head), capture::gap((tail - head) as usize), read(tail, length)].concat()
    }
}

fn until(moment: Duration) -> Budget {
    Budget { time: Some(moment), ..Budget::default() }
}
