//! The cache of checks' outcomes, by tree and check. It saves running the same comparison twice, and is never used for
//! the change itself. Whatever cannot be read or written only costs another run.

use std::fs;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde_json::json;

use super::laid_files;
use crate::config::paths::Paths;
use crate::domain::change::{Change, Digest};
use crate::domain::task::Check;
use crate::engine::runner::job::Job;
use crate::error::{ErrorContext, Result};
use crate::os::lock::FileLock;
use crate::policy::proof::CheckOutcome;
use crate::workspace::base::Base;

/// An outcome also depends on things that the key cannot cover, such as the installed toolchains and the date.
const MAX_AGE: Duration = Duration::from_secs(24 * 60 * 60);

/// A failure often comes from something that the user then repairs, such as a missing package.
const MAX_AGE_OF_FAILURE: Duration = Duration::from_secs(60 * 60);

/// The cache's entries for a list of checks on one tree.
pub struct CacheEntries {
    directory: PathBuf,
    /// One key for each check.
    keys: Vec<Digest>,
}

impl CacheEntries {
    pub fn of(job: &Job, base: &Base, tree: &Change, checks: &[Check]) -> Result<Self> {
        let spec = job.current_spec()?;
        let mut context = json!([
            env!("CARGO_PKG_VERSION"),
            job.task.project.to_string_lossy(),
            base.source_digest_with(tree),
            base.ignored_digest(&job.project.open()?),
            job.task.role,
            job.task.submitter.env,
            spec.on,
            spec.dir,
            spec.setup,
            spec.services,
        ])
        .to_string();
        let tree_context = context.clone();
        let mut keys = Vec::new();
        for check in checks {
            let own = json!([check.run, check.report]).to_string();
            let key = match &check.files {
                // If the files cannot be read, the check does not run, and so nothing is stored under this key.
                Some(directory) => {
                    format!("{tree_context}{own}{:?}", laid_files::read(job, directory).map(|files| files.digest()))
                }
                None => format!("{context}{own}"),
            };
            keys.push(Digest::of(key.as_bytes()));
            if check.may_prepare_later_checks() {
                context += &own;
            }
        }
        Ok(Self { directory: directory(&job.paths)?, keys })
    }

    /// Returns the outcomes if all of them are stored, and are from after `not_before` or else have not expired.
    pub fn read(&self, not_before: Option<SystemTime>) -> Option<Vec<CheckOutcome>> {
        let read = |key: &Digest| {
            let file = fs::File::open(self.directory.join(key.to_string())).ok()?;
            let stored_at = file.metadata().ok()?.modified().ok()?;
            let outcome: CheckOutcome = serde_json::from_reader(io::BufReader::new(file)).ok()?;
            let max_age = if outcome.has_passed() { MAX_AGE } else { MAX_AGE_OF_FAILURE };
            let is_current = stored_at >= not_before.unwrap_or(SystemTime::now() - max_age);
            is_current.then_some(outcome)
        };
        self.keys.iter().map(read).collect()
    }

    /// Stores the outcomes of the checks that ran to their end. One that failed before any test passed is left out,
    /// because that may say more about the machine than about the tree.
    pub fn write(&self, outcomes: &[CheckOutcome]) {
        for (key, outcome) in self.keys.iter().zip(outcomes).filter(|(_, outcome)| outcome.is_worth_caching()) {
            let write = || {
                let draft = tempfile::NamedTempFile::new_in(&self.directory)?;
                fs::write(&draft, serde_json::to_vec(outcome)?)?;
                draft.as_file().set_modified(SystemTime::now())?;
                draft.persist(self.directory.join(key.to_string()))?;
                io::Result::Ok(())
            };
            if let Err(error) = write() {
                tracing::info!("a check's outcome was not cached: {error}");
            }
        }
    }

    /// Takes the lock that lets one of several runners work these outcomes out while the others wait for them.
    pub fn try_lock(&self) -> Result<Option<FileLock>> {
        let name = Digest::of(json!(self.keys).to_string().as_bytes());
        FileLock::try_acquire(&self.directory.join(format!("{name}.lock"))).cannot("lock the cache of test results")
    }
}

/// Returns the cache's directory, and creates it if it is missing.
pub fn directory(paths: &Paths) -> Result<PathBuf> {
    let directory = paths.test_cache();
    fs::create_dir_all(&directory).cannot("create the cache of test results")?;
    Ok(directory)
}

/// Returns the file whose existence says that `check` has had a test report in this project.
fn report_marker(job: &Job, check: &Check) -> PathBuf {
    let key = Digest::of(json!([job.task.project.to_string_lossy(), check.run]).to_string().as_bytes());
    job.paths.test_cache().join(format!("{key}.reports"))
}

pub fn has_reported_before(job: &Job, check: &Check) -> bool {
    report_marker(job, check).exists()
}

pub fn remember_report(job: &Job, check: &Check) -> Result<()> {
    directory(&job.paths)?;
    fs::write(report_marker(job, check), "").cannot("write to the cache of test results")
}

/// Removes the outcomes that are too old to be used, and the other files that are older than `keep`.
pub fn clean_up(paths: &Paths, keep: Duration) {
    for entry in fs::read_dir(paths.test_cache()).into_iter().flatten().flatten() {
        let is_marker = entry.path().extension().is_some_and(|extension| extension == "reports");
        let limit = if is_marker { keep } else { MAX_AGE.min(keep) };
        let modified = entry.metadata().and_then(|metadata| metadata.modified());
        if modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > limit)) {
            // A file that stays is tried again next time.
            let _ = fs::remove_file(entry.path());
        }
    }
}
