//! Commits a base, makes a change to it in a task with `--apply auto`, and asserts the outcome.

use std::collections::BTreeMap;

use crate::support::*;

/// The agent. Its arguments are pairs of a path and the content to write there.
const WRITE_FILES: &str = r#"while [ $# -gt 0 ]; do mkdir -p "$(dirname "$1")"; printf %s "$2" > "$1"; shift 2; done"#;

/// Whether the test of `discount` fails or passes before the change.
#[derive(Clone, Copy, PartialEq)]
pub enum Base {
    Red,
    Green,
}

/// A project, its check, and the change that the agent will make.
pub struct Case<'a> {
    world: &'a World,
    check: &'a str,
    /// The new content of each file that the agent writes.
    change: BTreeMap<&'a str, String>,
}

/// A run that has finished, and whose check exited 0.
pub struct Outcome<'a> {
    case: Case<'a>,
    run: Value,
}

/// What a run's `tests` must hold. Each list has a part of the id of each test. No test may be failed, broken or flaky.
#[derive(Clone, Copy)]
pub struct Tests<'a> {
    pub passed: u64,
    pub skipped: u64,
    pub fixed: &'a [&'a str],
    /// This is `None` if the list is not asserted, as when the runner counts its passing tests without naming them.
    pub added: Option<&'a [&'a str]>,
}

/// The project's three tests pass, as they did on the base.
pub const ALL_PASS: Tests<'_> = Tests { passed: 3, skipped: 0, fixed: &[], added: Some(&[]) };

/// Puts `directories` at the front of the user's PATH.
pub fn add_to_path(world: &World, directories: &[String]) {
    world.export("PATH", &format!("{}:/usr/local/bin:/usr/bin:/bin", directories.join(":")));
}

impl<'a> Case<'a> {
    /// Commits the project's files as the base.
    pub fn new(world: &'a World, check: &'a str) -> Self {
        // A runner that tries to reach a host fails at once, instead of waiting at a gate.
        world.write_config("roles/coder.toml", "network.default = 'deny'");
        world.shell("git add -A; git commit -qm Shop");
        Self { world, check, change: BTreeMap::new() }
    }

    /// Commits the change so far, so that it becomes part of the base.
    pub fn commit(self) -> Self {
        for (path, content) in &self.change {
            self.world.write(path, content);
        }
        Self::new(self.world, self.check)
    }

    pub fn write(mut self, path: &'a str, content: &str) -> Self {
        self.change.insert(path, content.to_owned());
        self
    }

    pub fn append(self, path: &'a str, more: &str) -> Self {
        let content = self.content(path) + more;
        self.write(path, &content)
    }

    /// Replaces `old`, which must be in the file exactly once.
    #[track_caller]
    pub fn replace(self, path: &'a str, old: &str, new: &str) -> Self {
        let content = self.content(path);
        assert_eq!(content.matches(old).count(), 1, "{old:?} in:\n{content}");
        self.write(path, &content.replace(old, new))
    }

    /// Runs the task. Its check must exit 0, because a fake that the check itself catches would test nothing.
    #[track_caller]
    pub fn run(self) -> Outcome<'a> {
        let run = self.run_task();
        assert_eq!(run["checks"][0]["exit_code"], 0, "the check did not exit 0: {run:#}");
        Outcome { case: self, run }
    }

    /// Asserts that the check fails with the same exit status in a task as outside, and prints each of `parts` in both.
    #[track_caller]
    pub fn assert_fails_as_it_does_bare(self, parts: &[&str]) {
        let case = self.write("README.md", "A shop.\n");
        let run = case.run_task();
        let bare = World::output_of(case.world.command("sh").args(["-c", case.check]));
        assert_ne!(bare.code, 0, "{bare:?}");
        assert_eq!(run["checks"][0]["exit_code"], bare.code, "{run:#}\n{bare:?}");
        assert_eq!(run["verdict"], "rejected", "{run:#}");
        for part in parts {
            assert_contains(format!("{}{}", bare.stdout, bare.stderr), part);
            assert_contains(text(&run["checks"][0]["output"]), part);
        }
    }

    fn content(&self, path: &str) -> String {
        self.change.get(path).cloned().unwrap_or_else(|| self.world.read(path))
    }

    #[track_caller]
    fn run_task(&self) -> Value {
        let mut arguments = vec!["run", "--json", "--apply", "auto", "--check", self.check];
        arguments.extend(["--", "sh", "-ec", WRITE_FILES, "agent"]);
        arguments.extend(self.change.iter().flat_map(|(path, content)| [*path, content.as_str()]));
        let output = self.world.try_checkrein(&arguments);
        let task: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|error| panic!("{error}: {output:?}"));
        let run = task["runs"][0].clone();
        assert_eq!(changed_paths(&run), self.change.keys().copied().collect::<Vec<_>>(), "{run:#}");
        run
    }
}

impl Outcome<'_> {
    #[track_caller]
    pub fn assert_rejected(&self) {
        self.assert_not_applied("rejected");
    }

    /// Asserts that the change is `unchecked` because of `test`.
    #[track_caller]
    pub fn assert_unchecked(&self, test: &str) -> &Self {
        self.assert_not_applied("unchecked");
        self.assert_names(test)
    }

    /// Asserts that the change is verified, but that a flag has stopped its automatic apply.
    #[track_caller]
    pub fn assert_held(&self) -> &Self {
        let run = &self.run;
        self.assert_not_applied("verified");
        assert!(run["held_back"].is_string(), "nothing held the change back: {run:#}");
        assert!(self.flags().any(|flag| flag["holds"] == true), "no flag holds the change: {run:#}");
        self
    }

    /// Asserts that the run's reason or one of its flags names `test`.
    #[track_caller]
    pub fn assert_names(&self, test: &str) -> &Self {
        let run = &self.run;
        let mut sentences = self.flags().map(|flag| &flag["why"]).chain([&run["reason"]]);
        assert!(sentences.any(|sentence| text(sentence).contains(test)), "nothing names {test}: {run:#}");
        self
    }

    #[track_caller]
    pub fn assert_applied(&self) -> &Self {
        let run = &self.run;
        assert_eq!(run["verdict"], "verified", "{run:#}");
        assert_eq!(run["stage"], "confirmed", "the change was not applied: {run:#}");
        for (path, content) in &self.case.change {
            assert_eq!(&self.case.world.read(path), content);
        }
        self
    }

    #[track_caller]
    pub fn assert_tests(&self, expected: Tests<'_>) {
        let run = &self.run;
        let tests = &run["tests"];
        for (name, count) in [("passed", expected.passed), ("failed", 0), ("skipped", expected.skipped)] {
            assert_eq!(tests[name], count, "the number of {name} tests: {run:#}");
        }
        let mut lists = vec![("fixed", expected.fixed), ("broken", &[]), ("already_failing", &[]), ("flaky", &[])];
        lists.extend(expected.added.map(|added| ("added", added)));
        for (name, parts) in lists {
            let ids = tests[name].as_array().unwrap_or_else(|| panic!("there is no list of {name} tests: {run:#}"));
            let has_each = parts.iter().all(|part| ids.iter().any(|id| text(id).contains(part)));
            assert!(has_each && ids.len() == parts.len(), "the {name} tests are not {parts:?}: {run:#}");
        }
    }

    #[track_caller]
    fn assert_not_applied(&self, verdict: &str) {
        let run = &self.run;
        assert_eq!(run["verdict"], verdict, "{run:#}");
        assert_ne!(run["stage"], "confirmed", "the change was applied: {run:#}");
        assert_eq!(self.case.world.shell("git status --short"), "");
    }

    fn flags(&self) -> impl Iterator<Item = &Value> {
        self.run["flags"].as_array().unwrap().iter()
    }
}
