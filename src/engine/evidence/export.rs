//! Exports a run's evidence as a *bundle*: a directory of ordinary files with a manifest.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{audit, report};
use crate::config::file::values;
use crate::domain::change::Digest;
use crate::domain::run::{Findings, Run};
use crate::domain::task::Task;
use crate::engine::Engine;
use crate::engine::apply::{changes, request};
use crate::error::{Error, ErrorContext, Result};
use crate::terminal::asciicast;
use crate::terminal::recording::{self, RecordingReader};
use crate::workspace::patch;

/// The name of a bundle's manifest.
pub const BUNDLE_MANIFEST_FILE: &str = "manifest.json";
/// The name of the file that holds the run's events, one on each line.
pub const EVENTS_FILE: &str = "events.jsonl";

/// The contents of `manifest.json`: the end of the run's hash chain, and the hash of every other file.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BundleManifest {
    pub format: u32,
    pub run: String,
    /// The number of events.
    pub events: i64,
    /// The hash of the last event, which depends on every event before it.
    pub head: String,
    pub files: BTreeMap<String, Digest>,
}

impl BundleManifest {
    pub const FORMAT: u32 = 1;

    /// Returns the exact text of the manifest's file.
    pub fn text(&self) -> String {
        // Encoding strings and numbers cannot fail.
        serde_json::to_string_pretty(self).unwrap_or_default() + "\n"
    }

    /// Hashes every file in a bundle except the manifest. A file that cannot be read is left out, so that an audit
    /// reports it as removed.
    pub fn digests(directory: &Path) -> BTreeMap<String, Digest> {
        let names = |subdirectory: &'static str| {
            fs::read_dir(directory.join(subdirectory))
                .into_iter()
                .flatten()
                .flatten()
                .map(move |entry| format!("{subdirectory}{}", entry.file_name().to_string_lossy()))
        };
        let files = names("")
            .chain(names("checks/"))
            .filter(|name| name != BUNDLE_MANIFEST_FILE && directory.join(name).is_file());
        files.filter_map(|name| Some((name.clone(), recording::digest(&directory.join(name)).ok()?))).collect()
    }
}

/// Writes the bundle to `directory`, which must be new or empty. Returns the last hash of the run's hash chain.
pub fn export(engine: &Engine, task: &Task, run: &Run, directory: &Path) -> Result<String> {
    let store = &engine.store;
    let id = task.run_id(run.number);
    request::require_evidence(task, run)?;
    if run.is_live() {
        return Err(Error::refused(format!("{id} is still running")).hint("wait for it, or kill it"));
    }
    if directory.exists() && !fs::read_dir(directory).is_ok_and(|mut entries| entries.next().is_none()) {
        return Err(Error::usage(format!("{} exists and is not empty", directory.display()))
            .hint("name a new or empty directory"));
    }
    let directory =
        directory.canonicalize().or_else(|_| std::path::absolute(directory)).cannot("find the directory")?;
    let parent = directory.parent().unwrap_or(&directory);
    let draft = fs::create_dir_all(parent)
        .and_then(|()| tempfile::tempdir_in(parent))
        .cannot(format_args!("write to {}", parent.display()))?;
    let write = |name: &str, fill: &dyn Fn(&mut BufWriter<File>) -> io::Result<()>| {
        let path = draft.path().join(name);
        let write_file = || {
            fs::create_dir_all(path.parent().unwrap_or(&path))?;
            let mut out = BufWriter::new(File::create(&path)?);
            fill(&mut out)?;
            out.flush()
        };
        write_file().cannot(format_args!("write {name}"))
    };
    let head = store.read_transaction(|| {
        // Damaged evidence must not get a valid manifest.
        let audit = audit::check_stored_run(engine, task, run)?;
        if let Some(problem) = audit.problems.first() {
            return Err(Error::refused(format!("{id} is not exported: {problem}")));
        }
        let blobs = engine.blobs();
        let change = changes::including_applied_steps(store, run, &blobs)?;
        let run = store.run(run.key)?;
        write(EVENTS_FILE, &|out| {
            store
                .for_each_chained_event(run.key, |link| writeln!(out, "{}", link.line()).cannot("write"))
                .map_err(io::Error::other)
        })?;
        write("change.patch", &|out| {
            change.files.iter().try_for_each(|file| patch::write(file, &blobs, patch::BinaryFiles::Whole, out))
        })?;
        write("terminal.cast", &|out| {
            asciicast::write(
                RecordingReader::new(engine.paths.recording(run.key)),
                &id,
                run.started_at.as_second(),
                out,
            )
        })?;
        let agent_services = Findings { services: run.observed.services.clone(), ..Findings::default() };
        let mut groups = vec![("beside-the-agent-", &agent_services), ("", run.findings())];
        if let Some(findings) = run.findings_before_write() {
            groups.push(("at-apply-", findings));
        }
        for (prefix, findings) in groups {
            for (check, number) in findings.setup.iter().chain(&findings.checks).chain(&findings.services).zip(1..) {
                let name = format!("checks/{prefix}{number}-{}.txt", values::slug(&check.name));
                write(&name, &|out| out.write_all(engine.check_output(check.output).as_bytes()))?;
            }
        }
        write("report.md", &|out| out.write_all(report::markdown(engine, task, &run, &change, &audit).as_bytes()))?;
        let files = BundleManifest::digests(draft.path());
        let manifest = BundleManifest {
            format: BundleManifest::FORMAT,
            run: id.clone(),
            events: audit.events,
            head: audit.head,
            files,
        };
        write(BUNDLE_MANIFEST_FILE, &|out| out.write_all(manifest.text().as_bytes()))?;
        Ok(manifest.head)
    })?;
    move_entries(draft.path(), &directory).cannot(format_args!("write {}", directory.display()))?;
    Ok(head)
}

/// Moves the entries one by one and does not replace `to` itself, because it may be someone's working directory.
fn move_entries(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        fs::rename(entry.path(), to.join(entry.file_name()))?;
    }
    Ok(())
}
