//! Gets the result of each test from a check, without changing the check's command or its outcome.
//!
//! | Runner | Source of the results |
//! |---|---|
//! | pytest, unittest | A hook that Python loads through `PYTHONPATH` |
//! | jest, vitest, mocha, node:test | A hook that Node loads through `NODE_OPTIONS` |
//! | cargo test, nextest, go test | The check's output |
//! | Any other | JUnit XML files that the check writes |

#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod hook_log;
mod junit;
pub mod output;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use self::output::PrintedReports;
use crate::domain::path::RelPath;
use crate::domain::test_report::{ReportProblem, TestReport, TestStatus};
use crate::domain::text;
use crate::policy::deliverables::DeliverPattern;
use crate::workspace::tree::{EntryKind, FileMetadata, FileTime, FileTree};

/// The paths inside a sandbox of the hooks, and of the directory to which they write.
pub const HOOKS_INSIDE: &str = "/run/checkrein/test-hooks";
pub const LOGS_INSIDE: &str = "/run/checkrein/test-logs";
/// The name of that directory among the sandbox's own files on the host.
pub const LOGS_DIRECTORY: &str = "test-logs";

const HOOKS: [(&str, &str); 4] = [
    ("sitecustomize.py", include_str!("hooks/sitecustomize.py")),
    ("runner_finder.py", include_str!("hooks/runner_finder.py")),
    ("reporters.py", include_str!("hooks/reporters.py")),
    ("node-reporters.cjs", include_str!("hooks/node-reporters.cjs")),
];

/// Where Maven and Gradle write their reports.
const JVM_REPORTS: &str = "**/{surefire-reports,failsafe-reports,test-results/*}/TEST-*.xml";
/// The report that pytest is asked for, in case a check sets PYTHONPATH itself and so keeps the hook from loading.
const PYTEST_REPORT: &str = "pytest.xml";

/// The largest report file that is read, and the most that is read from all the files of one check.
const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_TOTAL_BYTES: u64 = 1 << 30;

/// Writes the hooks into a sandbox's own directory on the host, and returns the path to mount at [`HOOKS_INSIDE`].
pub fn write_hooks(sandbox_dir: &Path) -> io::Result<PathBuf> {
    let directory = sandbox_dir.join("test-hooks");
    fs::create_dir_all(&directory)?;
    for (name, content) in HOOKS {
        fs::write(directory.join(name), content)?;
    }
    Ok(directory)
}

/// Returns the pattern of the report files that `programs` write without being asked, if they do.
pub fn usual_reports(programs: Option<&BTreeSet<String>>) -> Option<&'static str> {
    programs.is_none_or(|names| names.iter().any(|name| name.starts_with("java"))).then_some(JVM_REPORTS)
}

/// Returns whether a check may have failed only because results were asked for: it may read the output of `go test`,
/// which has become verbose, or it has turned off pytest's JUnit reports.
pub fn may_have_caused_failure(report: Option<&TestReport>, has_go_output: bool, output: &[u8]) -> bool {
    let is_explained = report.is_some_and(|report| report.count(TestStatus::Failed) > 0);
    let refusal = format!("unrecognized arguments: --junitxml={LOGS_INSIDE}");
    (has_go_output && !is_explained) || String::from_utf8_lossy(output).contains(&refusal)
}

/// Collects the test results of one check.
pub struct ReportCollector {
    logs: FileTree,
    /// The check's own directory in `logs`.
    directory: RelPath,
    /// When the check started, by the file system's clock. An older report file is not the check's.
    started_at: FileTime,
}

/// What a check that has ended left behind.
pub struct CheckTraces<'a> {
    pub printed: PrintedReports,
    /// The names of the programs that the check started, or `None` if the sandbox has no filter to see them.
    pub programs: Option<BTreeSet<String>>,
    /// The project's path inside the sandbox.
    pub project: &'a Path,
    /// The layer that holds the files which the sandbox has written in the project.
    pub written: &'a FileTree,
    /// The check's `report` pattern.
    pub report_pattern: Option<&'a str>,
}

impl ReportCollector {
    /// Prepares for the check with this `number` in the sandbox whose own files are in `sandbox_dir`.
    pub fn start(sandbox_dir: &Path, number: usize) -> io::Result<Self> {
        let logs = FileTree::open(&sandbox_dir.join(LOGS_DIRECTORY))?;
        let directory = RelPath::new(number.to_string());
        logs.create_dir_all(&directory)?;
        let started_at = FileMetadata::of(logs.open_directory(&directory)?)?.changed;
        Ok(Self { logs, directory, started_at })
    }

    /// Returns the variables that make the runners report. Each keeps the value that it has in `env`, after
    /// checkrein's.
    pub fn variables(&self, env: &BTreeMap<String, String>) -> BTreeMap<String, String> {
        let logs = format!("{LOGS_INSIDE}/{}", self.directory);
        let prepend = |name: &str, first: String, separator: &str| match env.get(name) {
            Some(value) if !value.is_empty() => (name.to_owned(), format!("{first}{separator}{value}")),
            _ => (name.to_owned(), first),
        };
        BTreeMap::from([
            prepend("PYTHONPATH", HOOKS_INSIDE.into(), ":"),
            prepend("PYTEST_ADDOPTS", format!("--junitxml={logs}/{PYTEST_REPORT}"), " "),
            prepend("NODE_OPTIONS", format!("--require {HOOKS_INSIDE}/node-reporters.cjs"), " "),
            // Unlike `-v`, this flag has no effect on `go build` and `go vet`.
            prepend("GOFLAGS", "-test.v".into(), " "),
            ("CHECKREIN_TEST_LOGS".into(), logs),
        ])
    }

    /// Returns the check's test results, or `None` if it ran no test runner that checkrein knows. A `report` pattern
    /// replaces every other source.
    pub fn finish(self, traces: CheckTraces<'_>) -> Option<TestReport> {
        let mut reader = ReportReader { report: None, bytes_left: MAX_TOTAL_BYTES };
        if let Some(pattern) = traces.report_pattern {
            reader.read_junit_files(traces.written, pattern, self.started_at);
            if reader.report.is_none() {
                reader.report.get_or_insert_default().problem = Some(ReportProblem::Missing(pattern.into()));
            }
            return reader.report;
        }

        let project = traces.project.to_string_lossy();
        match self.logs.entries(&self.directory) {
            Ok(entries) => {
                for (path, _) in entries {
                    if path.name() == PYTEST_REPORT {
                        reader.read_file(&self.logs, &path, junit::parse);
                    } else {
                        reader.read_file(&self.logs, &path, |log| hook_log::parse(log, &project));
                    }
                }
            }
            Err(error) => reader.fail(format!("the directory of test logs cannot be read: {error}")),
        }

        // Output counts only if the runner really ran, because a check may also print a log that it found somewhere.
        let has_run =
            |start: &str| traces.programs.iter().all(|names| names.iter().any(|name| name.starts_with(start)));
        let needs_unittest_output = reader.report.is_none() && has_run("python");
        let PrintedReports { cargo, nextest, go, unittest } = traces.printed;
        let printed = [
            (cargo, has_run("cargo")),
            (nextest, has_run("cargo")),
            (go, has_run("go")),
            (unittest, needs_unittest_output),
        ];
        for (report, is_trusted) in printed {
            if is_trusted && let Some(report) = report {
                reader.add(&report);
            }
        }
        if let Some(pattern) = usual_reports(traces.programs.as_ref()) {
            reader.read_junit_files(traces.written, pattern, self.started_at);
        }
        reader.report
    }
}

/// Merges the reports from all of a check's sources.
struct ReportReader {
    report: Option<TestReport>,
    bytes_left: u64,
}

type ReportFile = BufReader<io::Take<fs::File>>;

impl ReportReader {
    fn add(&mut self, report: &TestReport) {
        self.report.get_or_insert_default().merge(report);
    }

    fn fail(&mut self, problem: String) {
        self.report
            .get_or_insert_default()
            .problem
            .get_or_insert(ReportProblem::Unreadable(text::shorten(&problem, 400)));
    }

    fn read_file(&mut self, tree: &FileTree, path: &RelPath, parse: impl FnOnce(ReportFile) -> io::Result<TestReport>) {
        let read = || {
            let file = tree.open_file(path)?;
            let size = file.metadata()?.len();
            if size > MAX_FILE_BYTES {
                let (size, limit) = (text::size(size), text::size(MAX_FILE_BYTES));
                return Err(io::Error::other(format!("it is too large, at {size} where the limit is {limit}")));
            }
            self.bytes_left = self.bytes_left.checked_sub(size).ok_or_else(|| {
                io::Error::other(format!("the reports are too large, at over {} in all", text::size(MAX_TOTAL_BYTES)))
            })?;
            parse(BufReader::new(file.take(size)))
        };
        match { read }() {
            Ok(report) => self.add(&report),
            Err(error) => self.fail(format!("{path} cannot be read: {error}")),
        }
    }

    /// Reads each file in `written` that matches `pattern` and has been written at or after `since`.
    fn read_junit_files(&mut self, written: &FileTree, pattern: &str, since: FileTime) {
        let pattern = match DeliverPattern::parse(pattern) {
            Ok(pattern) => pattern,
            Err(why) => return self.fail(format!("{pattern} cannot name a report: {why}")),
        };
        let mut directories = vec![RelPath::root()];
        while let Some(directory) = directories.pop() {
            // The check chose the modes of its directories. If a report is in one that cannot be read, it is missing.
            for (path, metadata) in written.entries(&directory).unwrap_or_default() {
                match metadata.kind {
                    EntryKind::Directory => directories.push(path),
                    EntryKind::File if metadata.changed >= since && pattern.matches(&path) => {
                        self.read_file(written, &path, junit::parse);
                    }
                    _ => {}
                }
            }
        }
    }
}
