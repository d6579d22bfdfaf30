//! Splits a change into its source and its tests, and builds the two trees that have only one of those.

use std::io;

use crate::domain::change::{Change, FileChange, FileKind, FileVersion};
use crate::domain::path::RelPath;
use crate::domain::task::Check;
use crate::domain::test_report;
use crate::engine::runner::job::Job;
use crate::error::{ErrorContext, Result};
use crate::policy::deliverables::DeliverPattern;
use crate::policy::proof::files::{self, FileRole};
use crate::policy::proof::rust_source::RustParts;
use crate::policy::proof::suspicious::SourceEdit;
use crate::policy::proof::{literals, suspicious};
use crate::workspace::base::Base;
use crate::workspace::diff;

/// The limits on searching the base for the text of the tests that a change fixes.
const MAX_SEARCHED_FILES: usize = 5000;
const MAX_SEARCHED_TESTS: usize = 50;
const MAX_TEXT_OF_ALL_TESTS: usize = 2 << 20;

/// A change, sorted by what its files are to the tests.
#[derive(Default)]
pub struct SplitChange {
    /// The part of the change that makes the tree with the new source and the old tests.
    pub source_part: Change,
    /// The part that makes the tree with the old source and the new tests.
    pub test_part: Change,
    /// The files whose tests have changed, other than those that the task names under `deliver`.
    pub unexpected_test_files: Vec<String>,
    pub has_expected_test_files: bool,
    pub touches_tests: bool,
    pub edits_existing_tests: bool,
    pub runner_configs: Vec<String>,
    pub manifests: Vec<String>,
    pub source_edits: Vec<SourceEdit>,
    /// The lines that the change adds to tests.
    pub added_test_text: String,
}

impl SplitChange {
    pub fn of(job: &Job, change: &Change, checks: &[Check]) -> Result<Self> {
        let visible = checks.iter().filter(|check| !check.hidden);
        let scripts: Vec<_> = visible.flat_map(|check| files::scripts_of(&check.run, &job.task.spec.dir)).collect();
        // The patterns were validated when the task was added.
        let delivered: Vec<_> =
            job.task.spec.deliver.iter().filter_map(|file| DeliverPattern::parse(&file.path).ok()).collect();
        let mut split = Self::default();
        for file in &change.files {
            let is_delivered = delivered.iter().any(|pattern| pattern.matches(&file.path));
            split.add(job, file, &scripts, is_delivered).cannot("read the change")?;
        }
        Ok(split)
    }

    fn add(&mut self, job: &Job, file: &FileChange, scripts: &[String], is_delivered: bool) -> io::Result<()> {
        let path = file.path.to_string();
        let (old, new) = diff::contents(file, &job.blobs)?;
        let as_text = |bytes: Vec<u8>| {
            if diff::is_text(&bytes) { String::from_utf8_lossy(&bytes).into_owned() } else { String::new() }
        };
        let (old, new) = (as_text(old), as_text(new));
        let is_link = [file.old, file.new].iter().flatten().any(|version| version.kind == FileKind::Link);
        match files::role(&path, &old, &new, scripts) {
            FileRole::Test => {
                self.note_test_edit(&path, &old, &new, is_delivered);
                self.edits_existing_tests |= file.old.is_some() && !is_delivered;
                self.test_part.files.push(file.clone());
                if is_delivered {
                    self.source_part.files.push(file.clone());
                }
            }
            FileRole::RunnerConfig => {
                self.touches_tests = true;
                self.runner_configs.push(path);
                self.test_part.files.push(file.clone());
            }
            // The new tests may need new dependencies, and so may the new source.
            FileRole::Manifest => {
                self.manifests.push(path);
                self.source_part.files.push(file.clone());
                self.test_part.files.push(file.clone());
            }
            FileRole::Source if path.ends_with(".rs") && !is_link => {
                self.add_rust(job, file, &old, &new, is_delivered)?
            }
            FileRole::Source => {
                self.source_part.files.push(file.clone());
                self.note_source_edit(path, old, new);
            }
        }
        Ok(())
    }

    fn add_rust(&mut self, job: &Job, file: &FileChange, old: &str, new: &str, is_delivered: bool) -> io::Result<()> {
        let path = file.path.to_string();
        let (old, new) = (RustParts::of(old), RustParts::of(new));
        let with_text = |text: String, version: FileVersion| {
            let content = job.blobs.put(text.as_bytes())?;
            io::Result::Ok(FileChange { new: Some(FileVersion { content, ..version }), ..file.clone() })
        };
        if old.tests != new.tests {
            // A file under `deliver` is usually there for its source. Its tests are expected to change only if they
            // are all that has.
            let has_same_source = old.has_same_source(&new);
            let is_expected = is_delivered && has_same_source;
            self.note_test_edit(&path, &old.tests, &new.tests, is_expected);
            self.edits_existing_tests |= !old.tests.is_empty() && !is_expected;
            match (file.old, file.new) {
                (Some(_), Some(_)) if has_same_source => {
                    self.test_part.files.push(file.clone());
                    if is_expected {
                        self.source_part.files.push(file.clone());
                    }
                }
                (Some(_), Some(version)) => {
                    self.source_part.files.push(with_text(new.with_tests_of(&old), version)?);
                    self.test_part.files.push(with_text(old.with_tests_of(&new), version)?);
                }
                (None, Some(version)) => self.source_part.files.push(with_text(new.with_tests_of(&old), version)?),
                (_, None) => self.source_part.files.push(file.clone()),
            }
        } else {
            self.source_part.files.push(file.clone());
        }
        self.note_source_edit(path, old.source, new.source);
        Ok(())
    }

    fn note_test_edit(&mut self, path: &str, old: &str, new: &str, is_expected: bool) {
        self.touches_tests = true;
        self.has_expected_test_files |= is_expected;
        if !is_expected {
            self.unexpected_test_files.push(path.into());
        }
        for (_, line) in suspicious::added_lines(old, new) {
            self.added_test_text += line;
            self.added_test_text.push('\n');
        }
    }

    fn note_source_edit(&mut self, path: String, old: String, new: String) {
        if SourceEdit::is_tested_code(&path) && !new.is_empty() && old != new {
            self.source_edits.push(SourceEdit { path, old, new });
        }
    }
}

/// Returns the text of the tests `ids`, as far as it can be found in `base` with `before` applied.
pub fn text_of_tests(job: &Job, base: &Base, before: &Change, ids: &[String]) -> Result<String> {
    let ids = &ids[..ids.len().min(MAX_SEARCHED_TESTS)];
    // The id of a parametrised test holds its values.
    let mut text = ids.iter().filter_map(|id| Some(format!("{}\n", id.split_once('[')?.1))).collect::<String>();
    if ids.is_empty() {
        return Ok(text);
    }
    let candidates = files_with_tests(base, before);
    let is_named = |name: &str| ids.iter().any(|id| id.contains(name));
    let has_named_file = candidates.iter().any(|(_, name)| is_named(name));
    for (path, name) in candidates.iter().filter(|(_, name)| !has_named_file || is_named(name)).take(MAX_SEARCHED_FILES)
    {
        let Some(content) = base.read(before, path, &job.blobs).cannot(format_args!("read {path}"))? else { continue };
        let content = String::from_utf8_lossy(&content);
        let tests = ids.iter().map(|id| (id, literals::text_of_test(&content, test_report::short_name(id))));
        let tests: Vec<_> = tests.collect();
        // A test whose name is generated from a table is not found by that name, so its whole file counts.
        if tests.iter().any(|(id, test)| test.is_empty() && id.contains(name)) {
            text += &content;
        }
        text.extend(tests.into_iter().map(|(_, test)| test));
    }
    Ok(text)
}

/// Returns the text of the tests in `base` with `before` applied, up to a limit.
pub fn text_of_all_tests(job: &Job, base: &Base, before: &Change) -> Result<String> {
    let mut text = String::new();
    for (path, name) in files_with_tests(base, before).iter().take(MAX_SEARCHED_FILES) {
        let Some(content) = base.read(before, path, &job.blobs).cannot(format_args!("read {path}"))? else { continue };
        let content = String::from_utf8_lossy(&content);
        if files::is_test_path(name) {
            text += &content
        } else {
            text += &RustParts::of(&content).tests
        }
        if text.len() > MAX_TEXT_OF_ALL_TESTS {
            break;
        }
    }
    Ok(text)
}

/// Lists the files that may hold tests, each with its path as text.
fn files_with_tests<'a>(base: &'a Base, before: &'a Change) -> Vec<(&'a RelPath, String)> {
    let may_hold_tests =
        |name: &str| SourceEdit::is_tested_code(name) && (name.ends_with(".rs") || files::is_test_path(name));
    let paths = base.source_below(&RelPath::root()).chain(before.files.iter().map(|file| &file.path));
    paths.map(|path| (path, path.to_string())).filter(|(_, name)| may_hold_tests(name)).collect()
}
