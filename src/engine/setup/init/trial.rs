//! Runs a project's setup and checks once in a sandbox, as a verdict would. The run has a store of its own, which is removed
//! afterwards, so it is in no list and in no statistics.

use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use jiff::Timestamp;

use super::files;
use crate::config::library::DefinitionLibrary;
use crate::config::paths::Paths;
use crate::config::settings::Settings;
use crate::config::task::{self, TaskDraft, TaskFlags};
use crate::config::toolchains;
use crate::domain::change::Change;
use crate::domain::gate::GateKind;
use crate::domain::run::{CheckResult, Denial, RunKey, TestCounts};
use crate::domain::task::{Submitter, Task, TaskKey, TaskState};
use crate::domain::test_report::TestStatus;
use crate::domain::text;
use crate::engine::ipc::live::LiveDirectory;
use crate::engine::runner::base_snapshot;
use crate::engine::runner::job::Job;
use crate::engine::setup::doctor;
use crate::engine::tasks::submitter;
use crate::engine::verify::{self, checks};
use crate::engine::{Engine, runs};
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::base::BaseHolder;
use crate::workspace::home::missing;
use crate::workspace::remove::remove_tree;
use crate::workspace::toolchains::detect::DetectedToolchain;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

/// What happened in one trial.
pub struct TrialResult {
    pub setup: Option<TrialStep>,
    /// This is empty if the setup failed.
    pub checks: Vec<TrialStep>,
    /// The run's notes, such as those about missing paths.
    pub notes: Vec<String>,
    pub denials: Vec<Denial>,
    /// The source files that the commands rewrote.
    pub rewritten: Vec<String>,
}

/// The result of the setup or of one check.
pub struct TrialStep {
    pub command: String,
    pub result: CheckResult,
    pub failed_tests: Vec<String>,
    pub output: String,
}

impl TrialStep {
    /// Returns whether some tests fail and others pass, which shows that the toolchain itself works.
    pub fn is_red(&self) -> bool {
        self.result.tests.is_some_and(|TestCounts { passed, failed, .. }| passed > 0 && failed > 0)
    }

    pub fn has_passed(&self) -> bool {
        self.result.failure.is_none() && self.result.tests.is_none_or(|tests| tests.passed > 0 && tests.failed == 0)
    }

    pub fn works(&self) -> bool {
        self.has_passed() || self.is_red()
    }
}

impl TrialResult {
    pub fn steps(&self) -> impl Iterator<Item = &TrialStep> {
        self.setup.iter().chain(&self.checks)
    }

    pub fn works(&self) -> bool {
        self.steps().all(TrialStep::works)
    }

    pub fn has_setup_failed(&self) -> bool {
        self.setup.as_ref().is_some_and(|setup| !setup.has_passed())
    }

    /// Returns the hosts that were denied only because nobody can be asked, each as a network rule.
    pub fn denied_hosts(&self) -> Vec<String> {
        let unasked = self
            .denials
            .iter()
            .filter(|denial| denial.kind == GateKind::Network && denial.rule.starts_with("network.default"));
        let mut hosts: Vec<_> = unasked.map(|denial| denial.subject.clone()).collect();
        hosts.sort();
        hosts.dedup();
        hosts
    }
}

/// Tries the project's defaults as they are written, or only the commands of `toolchain`. `on_progress` is called often,
/// with what the trial is doing.
pub fn run(
    paths: &Paths,
    project: &Path,
    toolchain: Option<&DetectedToolchain>,
    on_progress: impl FnMut(&str),
) -> Result<TrialResult> {
    doctor::require_sandbox(paths, &Settings::load(paths)?)?;
    let library = DefinitionLibrary::open(paths, project);
    let draft = draft(&library, toolchain)?;
    let submitter =
        submitter::with_environment(&submitter::for_project(project)?, &draft.role, &toolchains::load_all(&library)?);
    // Retention removes this directory if the process is killed.
    let directory = BaseHolder::this_process().workspace(paths);
    let own_paths = Paths { config: paths.config.clone(), state: Paths::under(&directory)?.state };
    let result = run_in(own_paths, project, draft, submitter, on_progress);
    // The job's threads are closing the store meanwhile, so a file may vanish under the first attempt.
    if let Err(error) = remove_tree(&directory).or_else(|_| remove_tree(&directory)) {
        tracing::info!("the trial's files are left for retention: {error}");
    }
    result
}

fn draft(library: &DefinitionLibrary, toolchain: Option<&DetectedToolchain>) -> Result<TaskDraft> {
    let flags = TaskFlags { command: vec!["true".into()], ..TaskFlags::default() };
    let Some(toolchain) = toolchain else { return task::from_flags(&flags, library) };
    let checks: Vec<_> = toolchain.test.iter().map(|test| toolchain.line(test)).collect();
    let mut draft = task::from_flags(&TaskFlags { checks: checks.clone(), ..flags }, library)?;
    draft.spec.setup = toolchain.setup.as_ref().map(|setup| toolchain.line(setup));
    draft.spec.checks.truncate(checks.len());
    for check in &mut draft.spec.checks {
        check.report = files::report_path(&draft.spec.dir, toolchain);
    }
    Ok(draft)
}

fn run_in(
    paths: Paths,
    project: &Path,
    draft: TaskDraft,
    submitter: Submitter,
    mut on_progress: impl FnMut(&str),
) -> Result<TrialResult> {
    let engine = Engine::open(paths.clone())?;
    let task = Task {
        key: TaskKey::default(),
        id: "init".into(),
        project: project.into(),
        state: TaskState::Queued,
        added_at: Timestamp::now(),
        spec: draft.spec,
        role: draft.role,
        // The variables may hold secrets, so they are not stored.
        submitter: Submitter { env: Default::default(), ..submitter.clone() },
        resolved_agent: Default::default(),
        scheduling: Default::default(),
        retry: None,
    };
    let key = runs::admit(&engine.store, engine.store.insert_task(&task)?)?;
    LiveDirectory::of(&paths, key).create().cannot("prepare the trial")?;
    std::thread::scope(|scope| {
        // The channel closes when the checks have ended.
        let (running, ended) = channel::<()>();
        let work = move || {
            let _running = running;
            run_checks(paths, key, submitter)
        };
        let worker =
            std::thread::Builder::new().name("trial".into()).spawn_scoped(scope, work).cannot("start the trial")?;
        while ended.recv_timeout(PROGRESS_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            // This is only progress. The worker reports a store that fails.
            if let Ok(run) = engine.store.run(key) {
                on_progress(run.activity().unwrap_or("copying the source"));
            }
        }
        worker.join().map_err(|_| Error::host("the trial crashed"))?
    })
}

fn run_checks(paths: Paths, key: RunKey, submitter: Submitter) -> Result<TrialResult> {
    let job = Job::open(paths, key)?.with_submitter(submitter)?;
    job.update(|run| run.start_working())?;
    let base = Arc::new(base_snapshot::create(&job)?);
    let spec = &job.task.spec;
    let finished = checks::run_on_tree(&job, &base, &Change::default(), &spec.checks)?;
    let step = |command: &str, result: &CheckResult, failed_tests| TrialStep {
        command: command.into(),
        result: result.clone(),
        failed_tests,
        output: verify::check_output(&job.blobs, result.output),
    };
    let setup = spec.setup.as_ref().zip(finished.findings.setup.as_ref());
    let checks =
        spec.checks.iter().zip(&finished.findings.checks).zip(&finished.outcomes).map(|((check, result), outcome)| {
            let failed = outcome.report.iter().flat_map(|report| report.with_status(TestStatus::Failed));
            step(&check.run, result, failed.map(|id| text::shorten(id, 150)).collect())
        });
    let mut observed = job.run()?.observed;
    let envrc = missing::envrc(&job.task, &job.task.submitter.env);
    observed.notes.extend(envrc.map(|envrc| format!("the commands may need {envrc}")));
    Ok(TrialResult {
        setup: setup.map(|(command, result)| step(command, result, Vec::new())),
        checks: checks.collect(),
        notes: observed.notes,
        denials: observed.denials,
        rewritten: finished.rewritten.iter().map(|(_, path)| path.to_string()).collect(),
    })
}
