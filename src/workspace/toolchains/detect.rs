//! Works out which toolchains a project uses, and their commands. It only reads files, and runs nothing of the project's.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use regex::Regex;
use serde_json::Value;

use super::{matching_paths, read_text};
use crate::domain::task::Submitter;
use crate::domain::text;
use crate::domain::toolchain::{Choice, Condition, Toolchain};
use crate::workspace::home::settings::SettingsFormat;

/// How deeply values may refer to other values.
const MAX_DEPTH: usize = 8;
/// The most matches of one glob that a condition reads.
const MAX_FILES: usize = 50;

/// A toolchain that a directory appears to use, with its commands for that directory.
#[derive(Debug, Clone, PartialEq)]
pub struct DetectedToolchain {
    pub name: String,
    pub ecosystem: String,
    /// The directory in which the commands run, relative to the one that was examined. It is usually empty.
    pub subdirectory: String,
    pub setup: Option<String>,
    pub test: Option<String>,
    pub report: Option<String>,
    pub install: Option<String>,
    /// The toolchain's program, if that is not installed.
    pub missing_program: Option<String>,
}

/// Examines directories for toolchains.
pub struct Detector<'a> {
    toolchains: &'a [Toolchain],
    submitter: &'a Submitter,
    /// The files and directories that could not be used, each with the cause.
    problems: RefCell<BTreeSet<String>>,
    /// The manifest that has changed, relative to the directory that is examined. It is the value `changed`.
    changed: String,
}

/// The texts that a condition has found, by the name of their placeholder. They are quoted for the shell.
type Captures = BTreeMap<&'static str, String>;

/// The toolchain and the directory that a condition is about.
#[derive(Clone, Copy)]
struct Scope<'a> {
    toolchain: &'a Toolchain,
    directory: &'a Path,
    depth: usize,
}

impl DetectedToolchain {
    /// Returns `command` as a shell line that works from the directory that was examined, and can be joined with `&&`.
    pub fn line(&self, command: &str) -> String {
        match &*self.subdirectory {
            "" => command.into(),
            _ if command.contains("||") => format!("cd {} && ({command})", self.quoted_subdirectory()),
            _ => format!("cd {} && {command}", self.quoted_subdirectory()),
        }
    }

    fn quoted_subdirectory(&self) -> String {
        quote_path(&self.subdirectory)
    }
}

/// Returns the setup commands of all `toolchains` as one shell line.
pub fn joined_setup<'a>(toolchains: impl IntoIterator<Item = &'a DetectedToolchain>) -> Option<String> {
    join(toolchains.into_iter().filter_map(|toolchain| Some(toolchain.line(toolchain.setup.as_ref()?))).collect())
}

/// Returns the test commands of all `toolchains` as one shell line.
pub fn joined_tests<'a>(toolchains: impl IntoIterator<Item = &'a DetectedToolchain>) -> Option<String> {
    join(toolchains.into_iter().filter_map(|toolchain| Some(toolchain.line(toolchain.test.as_ref()?))).collect())
}

fn join(mut lines: Vec<String>) -> Option<String> {
    if lines.len() < 2 {
        return lines.pop();
    }
    let group = |line: String| if line.starts_with("cd ") || line.contains("||") { format!("({line})") } else { line };
    Some(lines.into_iter().map(group).collect::<Vec<_>>().join(" && "))
}

impl<'a> Detector<'a> {
    pub fn new(toolchains: &'a [Toolchain], submitter: &'a Submitter) -> Self {
        Self { toolchains, submitter, problems: RefCell::default(), changed: String::new() }
    }

    /// Returns a detector for the commands to run after the manifest at `path` has changed.
    pub fn after_change_to(self, path: &str) -> Self {
        Self { changed: quote_path(path), ..self }
    }

    /// Returns a sentence about each file that could not be used so far.
    pub fn problems(&self) -> Vec<String> {
        self.problems.borrow().iter().cloned().collect()
    }

    /// Returns the best toolchain of each ecosystem that the project at `directory` uses.
    pub fn best(&self, directory: &Path) -> Vec<DetectedToolchain> {
        self.alternatives(directory).into_iter().filter_map(|ecosystem| ecosystem.into_iter().next()).collect()
    }

    /// Returns the toolchains that the project at `directory` uses, in one list for each ecosystem. Each list starts with
    /// the best. If no tests are found in `directory`, its subdirectories are examined too.
    pub fn alternatives(&self, directory: &Path) -> Vec<Vec<DetectedToolchain>> {
        let mut found = self.in_directory(directory);
        let has_tests = |found: &[Vec<DetectedToolchain>]| found.iter().any(|list| list[0].test.is_some());
        if has_tests(&found) {
            return found;
        }
        let mut examined: Vec<PathBuf> = Vec::new();
        let walk = ignore::WalkBuilder::new(directory)
            .require_git(false)
            .max_depth(Some(2))
            .sort_by_file_name(Ord::cmp)
            .build();
        for entry in
            walk.flatten().filter(|entry| entry.depth() > 0 && entry.file_type().is_some_and(|kind| kind.is_dir()))
        {
            let Some(relative) = entry.path().strip_prefix(directory).ok().and_then(Path::to_str) else { continue };
            if relative.split('/').any(is_not_a_package) || examined.iter().any(|other| entry.path().starts_with(other))
            {
                continue;
            }
            let mut inner = self.in_directory(entry.path());
            if has_tests(&inner) {
                for toolchain in inner.iter_mut().flatten() {
                    toolchain.subdirectory = relative.into();
                }
                found.extend(inner);
                examined.push(entry.into_path());
            }
        }
        self.without_unusable_packages(found)
    }

    /// Leaves out each subdirectory whose tool is not installed, provided that another one can be tested. Such a check
    /// would reject every change.
    fn without_unusable_packages(&self, mut found: Vec<Vec<DetectedToolchain>>) -> Vec<Vec<DetectedToolchain>> {
        if !found.iter().any(|list| list[0].test.is_some() && list[0].missing_program.is_none()) {
            return found;
        }
        found.retain(|list| {
            let DetectedToolchain { subdirectory, missing_program, .. } = &list[0];
            let Some(program) = missing_program.as_ref().filter(|_| !subdirectory.is_empty()) else { return true };
            self.problems
                .borrow_mut()
                .insert(format!("{subdirectory} gets no check, because {program} is not installed"));
            false
        });
        found
    }

    /// Does the same as [`Self::alternatives`], without looking into subdirectories.
    pub fn in_directory(&self, directory: &Path) -> Vec<Vec<DetectedToolchain>> {
        let mut ecosystems: BTreeMap<(bool, &str), Vec<(i64, DetectedToolchain)>> = BTreeMap::new();
        for toolchain in self.toolchains {
            if let Some(detected) = self.detect(Scope { toolchain, directory, depth: 0 }) {
                let key = (toolchain.last_resort, toolchain.ecosystem.as_str());
                ecosystems.entry(key).or_default().push((toolchain.priority, detected));
            }
        }
        let mut found: Vec<Vec<DetectedToolchain>> = Vec::new();
        for ((is_last_resort, _), mut list) in ecosystems {
            list.sort_by_key(|(priority, detected)| (detected.missing_program.is_some(), std::cmp::Reverse(*priority)));
            if !is_last_resort || found.iter().all(|other| other[0].test.is_none()) {
                found.push(list.into_iter().map(|(_, detected)| detected).collect());
            }
        }
        found
    }

    /// Returns whether `directory` is the root of a workspace of `toolchain`.
    pub fn is_workspace(&self, toolchain: &Toolchain, directory: &Path) -> bool {
        let scope = Scope { toolchain, directory, depth: 0 };
        toolchain.workspace.iter().any(|condition| self.evaluate(condition, scope).is_some())
    }

    fn detect(&self, scope: Scope<'_>) -> Option<DetectedToolchain> {
        let toolchain = scope.toolchain;
        toolchain.detect.iter().find_map(|condition| self.evaluate(condition, scope))?;
        let program = toolchain.program.as_ref().map(|program| self.fill(program, &Captures::new(), scope));
        Some(DetectedToolchain {
            name: toolchain.name.clone(),
            ecosystem: toolchain.ecosystem.clone(),
            subdirectory: String::new(),
            setup: self.choose(&toolchain.setup, scope),
            test: self.choose(&toolchain.test, scope),
            report: self.choose(&toolchain.report, scope),
            install: self.choose(&toolchain.install, scope),
            missing_program: program.filter(|program| !self.is_installed(program, scope.directory)),
        })
    }

    /// Returns the text of the first choice whose condition holds, unless that text is empty.
    fn choose(&self, choices: &[Choice], scope: Scope<'_>) -> Option<String> {
        let chosen = choices.iter().find_map(|choice| Some((choice, self.evaluate(&choice.when, scope)?)));
        chosen.map(|(choice, captures)| self.fill(&choice.text, &captures, scope)).filter(|text| !text.is_empty())
    }

    /// Returns the value called `name`, or `None` if neither the toolchain nor its ecosystem defines it.
    fn value(&self, name: &str, scope: Scope<'_>) -> Option<String> {
        if name == "changed" {
            return Some(self.changed.clone());
        }
        let ecosystem = self.toolchains.iter().filter(|other| other.ecosystem == scope.toolchain.ecosystem);
        let choices =
            [scope.toolchain].into_iter().chain(ecosystem).find_map(|toolchain| toolchain.values.get(name))?;
        if scope.depth >= MAX_DEPTH {
            let problem = format!("the value {name} of the toolchain {} refers to itself", scope.toolchain.name);
            self.problems.borrow_mut().insert(problem);
            return None;
        }
        Some(self.choose(choices, Scope { depth: scope.depth + 1, ..scope }).unwrap_or_default())
    }

    /// Replaces the placeholders in `template`. Braces around anything else are left as they are, for the shell.
    fn fill(&self, template: &str, captures: &Captures, scope: Scope<'_>) -> String {
        let mut parts = template.split('{');
        let mut filled = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let replaced = part
                .split_once('}')
                .and_then(|(name, rest)| Some(captures.get(name).cloned().or_else(|| self.value(name, scope))? + rest));
            filled += &replaced.unwrap_or_else(|| format!("{{{part}"));
        }
        filled
    }

    /// Returns what `condition` has found, or `None` if it does not hold.
    fn evaluate(&self, condition: &Condition, scope: Scope<'_>) -> Option<Captures> {
        let is_set = |name: &String| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        let exists = |path: &String| self.submitter.host_path(path).is_some_and(|path| path.exists());
        let holds = condition.installed.iter().all(|program| self.is_installed(program, scope.directory))
            && condition.variable.iter().all(is_set)
            && condition.exists.iter().all(exists);
        if !holds {
            return None;
        }
        let value = match &condition.value {
            Some(name) => {
                let value = self.value(name, scope);
                if value.is_none() {
                    self.problems
                        .borrow_mut()
                        .insert(format!("the toolchain {} has no value {name}", scope.toolchain.name));
                }
                value.filter(|value| !value.is_empty())?
            }
            None => String::new(),
        };
        if condition.file.is_empty() {
            return match_text(condition, &value, Captures::new());
        }
        let mut paths =
            condition.file.iter().flat_map(|glob| matching_paths(scope.directory, glob).into_iter().take(MAX_FILES));
        paths.find_map(|path| self.evaluate_file(condition, &path, scope.directory))
    }

    fn evaluate_file(&self, condition: &Condition, path: &Path, directory: &Path) -> Option<Captures> {
        let relative = path.strip_prefix(directory).ok()?;
        let mut captures = Captures::from([
            ("file", quote_path(relative.to_str()?)),
            ("directory", quote_path(relative.parent()?.to_str()?)),
        ]);
        if condition.key.is_empty() && condition.contains.is_none() && condition.lacks.is_none() {
            return Some(captures);
        }
        let report = |problem: String| self.problems.borrow_mut().insert(format!("{} {problem}", path.display()));
        let content = read_text(path).map_err(|error| report(format!("cannot be read: {error}"))).ok()??;
        if condition.key.is_empty() {
            return match_text(condition, &content, captures);
        }
        let format = SettingsFormat::from_extension(relative.to_str()?)?;
        let document =
            format.parse(content.as_bytes()).map_err(|why| report(format!("cannot be parsed: {why}"))).ok()?;
        let (key, value) = condition
            .key
            .iter()
            .find_map(|key| Some((key, key.split('.').try_fold(&document, |table: &Value, part| table.get(part))?)))?;
        captures.insert("key", text::command_line(&[key.rsplit('.').next()?]));
        match_text(condition, &value.as_str().map_or_else(|| value.to_string(), str::to_owned), captures)
    }

    fn is_installed(&self, program: &str, directory: &Path) -> bool {
        if program.contains('/') {
            return shell_words::split(program).is_ok_and(|words| directory.join(words.concat()).is_file());
        }
        std::env::split_paths(self.submitter.path()).any(|path| path.join(program).is_file())
    }
}

/// Applies a condition's `contains` and `lacks` to `subject`.
fn match_text(condition: &Condition, subject: &str, mut captures: Captures) -> Option<Captures> {
    // The patterns were validated when their file was loaded.
    if let Some(pattern) = &condition.lacks
        && Regex::new(pattern).ok()?.is_match(subject)
    {
        return None;
    }
    if let Some(pattern) = &condition.contains {
        let groups = Regex::new(pattern).ok()?.captures(subject)?;
        captures.insert("match", text::command_line(&[groups.get(1).or(groups.get(0))?.as_str()]));
    }
    Some(captures)
}

/// Quotes a relative path for the shell, so that it is not taken for a flag either.
fn quote_path(path: &str) -> String {
    text::command_line(&[if path.starts_with('-') { format!("./{path}") } else { path.into() }])
}

/// Returns whether a directory with this name holds examples, tests or other people's code.
fn is_not_a_package(name: &str) -> bool {
    const NAMES: [&str; 12] = [
        "examples",
        "example",
        "docs",
        "doc",
        "test",
        "tests",
        "fixtures",
        "vendor",
        "third_party",
        "node_modules",
        "venv",
        "templates",
    ];
    NAMES.contains(&name)
}
