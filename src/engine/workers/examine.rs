//! `doctor --on`: tries a worker for real.

use std::sync::mpsc::channel;
use std::time::{Duration, Instant};

use super::connection::{ContactChange, OnOutage, WorkerConnection};
use super::protocol::{Json, RunnerRequest};
use super::transport::{DOCTOR_SESSION, Transport, capture_environment, one_line};
use crate::config::library::DefinitionLibrary;
use crate::config::paths::Paths;
use crate::config::settings::Settings;
use crate::config::{agent, role};
use crate::engine::setup::doctor::{DoctorFinding, DoctorReport};
use crate::error::{Error, Result};
use crate::os::message;

/// How long a pod may be pending before that counts as the result.
const MAX_PENDING: Duration = Duration::from_secs(90);

/// `on_wait` is told each new thing that the connection waits for.
pub fn examine_worker(paths: &Paths, name: &str, on_wait: impl Fn(&str)) -> Result<DoctorReport> {
    let settings = Settings::load(paths)?;
    // The config directory stands in for a project, so that only the user's own definitions are loaded.
    let library = DefinitionLibrary::open(paths, &paths.config);
    let names = agent::AGENTS.built_in.iter().map(|(name, _)| *name).filter(|name| *name != agent::BUILTIN_AGENT);
    let agents = names.map(|name| Ok((name.to_owned(), agent::load(&library, name)?.0))).collect::<Result<_>>()?;
    let limits = role::load(&library, role::DEFAULT)?.limits;
    let session = format!("{DOCTOR_SESSION}{}", std::process::id());
    let transport = Transport::new(
        paths,
        (name, settings.worker(name)?),
        settings.queue.lease,
        capture_environment(),
        session,
        limits,
    );

    let started_at = Instant::now();
    let (sender, changes) = channel();
    let connection = WorkerConnection::open(transport, OnOutage::Fail, move |change| drop(sender.send(change)))?;
    let mut wait = "an answer".to_owned();
    let examine = || {
        loop {
            match changes.recv_timeout(MAX_PENDING.saturating_sub(started_at.elapsed())) {
                Ok(ContactChange::Waiting(what)) if what == wait => {}
                Ok(ContactChange::Waiting(what)) => {
                    on_wait(&what);
                    wait = what;
                }
                Ok(_) => break,
                Err(_) => return Err(Error::host(format!("it still waits for {wait}"))),
            }
        }
        let time_to_connect = started_at.elapsed();
        let request = RunnerRequest::Examine(Json((settings.filter, agents)));
        let reply = connection.request(&request).and_then(message::read_reply::<Json<Vec<DoctorFinding>>>);
        Ok((time_to_connect, reply.map_err(|error| connection.explain(&error))?.0))
    };
    let mut report = DoctorReport::default();
    match { examine }() {
        Ok((time, findings)) => {
            report.add("connection", true, Ok(format!("checkrein answered after {} ms", time.as_millis())));
            for DoctorFinding { name, ok, detail, fix, required } in findings {
                report.ok &= ok || !required;
                let fix = fix.as_deref().map(one_line);
                report.checks.push(DoctorFinding {
                    name: one_line(&name),
                    ok,
                    detail: one_line(&detail),
                    fix,
                    required,
                });
            }
        }
        Err(error) => {
            report.add("connection", true, Err(error.into()));
        }
    }
    Ok(report)
}
