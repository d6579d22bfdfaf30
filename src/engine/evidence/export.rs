//! A run's evidence as a directory of ordinary files.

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

pub const MANIFEST: &str = "manifest.json";
pub const EVENTS: &str = "events.jsonl";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub format: u32,
    pub run: String,
    pub events: i64,
    pub head: String,
    pub files: BTreeMap<String, Digest>,
}

impl Manifest {
    pub const FORMAT: u32 = 1;

    pub fn text(&self) -> String {
        // Encoding strings and numbers cannot fail.
        serde_json::to_string_pretty(self).unwrap_or_default() + "\n"
    }

    /// Of the files that are in a bundle, but for the manifest. One that cannot be read is left out, so that an audit
    /// reports it as removed.
    pub fn digests(directory: &Path) -> BTreeMap<String, Digest> {
        let names = |inner: &'static str| {
            fs::read_dir(directory.join(inner))
                .into_iter()
                .flatten()
                .flatten()
                .map(move |it| format!("{inner}{}", it.file_name().to_string_lossy()))
        };
        let files = names("").chain(names("checks/")).filter(|name| name != MANIFEST && directory.join(name).is_file());
        files.filter_map(|name| Some((name.clone(), recording::digest(&directory.join(name)).ok()?))).collect()
    }
}

/// `directory` must be new or empty. Gives the head of its chain.
pub fn export(engine: &Engine, task: &Task, run: &Run, directory: &Path) -> Result<String> {
    let (store, id) = (&engine.store, task.run_id(run.number));
    request::still_kept(task, run)?;
    if run.is_live() {
        return Err(Error::refused(format!("{id} is still running")).hint("wait for it, or kill it"));
    }
    if directory.exists() && !fs::read_dir(directory).is_ok_and(|mut entries| entries.next().is_none()) {
        return Err(
            Error::usage(format!("{} is in the way", directory.display())).hint("name a new or empty directory")
        );
    }
    let directory =
        directory.canonicalize().or_else(|_| std::path::absolute(directory)).cannot("find the directory")?;
    let above = directory.parent().unwrap_or(&directory);
    let draft = fs::create_dir_all(above)
        .and_then(|()| tempfile::tempdir_in(above))
        .cannot(format_args!("write to {}", above.display()))?;
    let write = |name: &str, fill: &dyn Fn(&mut BufWriter<File>) -> io::Result<()>| {
        let path = draft.path().join(name);
        let file = fs::create_dir_all(path.parent().unwrap_or(&path)).and_then(|()| File::create(&path));
        file.map(BufWriter::new)
            .and_then(|mut out| fill(&mut out).and_then(|()| out.flush()))
            .cannot(format_args!("write {name}"))
    };
    let head = store.snapshot(|| {
        // A bundle must not lend a sound manifest to evidence that is damaged.
        let audit = audit::in_store(engine, task, run)?;
        if let Some(problem) = audit.problems.first() {
            return Err(Error::refused(format!("{id} is not exported: {problem}")));
        }
        let (run, change, blobs) = (store.run(run.key)?, changes::whole(store, run, &engine.blobs())?, engine.blobs());
        write(EVENTS, &|out| {
            store.each_link(run.key, |link| writeln!(out, "{}", link.line()).cannot("write")).map_err(io::Error::other)
        })?;
        write("change.patch", &|out| change.files.iter().try_for_each(|file| patch::write(file, &blobs, out)))?;
        write("terminal.cast", &|out| {
            asciicast::write(
                RecordingReader::new(engine.paths.recording(run.key)),
                &id,
                run.started_at.as_second(),
                out,
            )
        })?;
        let beside = Findings { services: run.observed.services.clone(), ..Findings::default() };
        for (lead, findings) in [("beside-the-agent-", &beside), ("", run.findings())]
            .into_iter()
            .chain(run.recheck().map(|findings| ("at-apply-", findings)))
        {
            for (check, number) in findings.setup.iter().chain(&findings.checks).chain(&findings.services).zip(1..) {
                let name = format!("checks/{lead}{number}-{}.txt", values::slug(&check.name));
                write(&name, &|out| out.write_all(engine.check_output(check.output).as_bytes()))?;
            }
        }
        write("report.md", &|out| out.write_all(report::markdown(engine, task, &run, &change, &audit).as_bytes()))?;
        let files = Manifest::digests(draft.path());
        let manifest =
            Manifest { format: Manifest::FORMAT, run: id.clone(), events: audit.events, head: audit.head, files };
        write(MANIFEST, &|out| out.write_all(manifest.text().as_bytes())).map(|()| manifest.head.clone())
    })?;
    // Into an empty directory the files move one by one, since it may be someone's working directory.
    let place = || {
        fs::create_dir_all(&directory)?;
        fs::read_dir(draft.path())?
            .try_for_each(|entry| entry.and_then(|entry| fs::rename(entry.path(), directory.join(entry.file_name()))))
    };
    place().cannot(format_args!("write {}", directory.display())).map(|()| head)
}
