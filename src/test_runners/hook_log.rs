//! Reads the log that a script in `hooks/` writes for one session of a runner. Each line is one JSON record.

use std::collections::BTreeSet;
use std::io::{self, BufRead};

use serde::Deserialize;

use crate::domain::test_report::{MAX_TESTS, TestReport, TestStatus};
use crate::terminal::plain::PlainText;

#[derive(Deserialize)]
struct Record {
    status: RecordStatus,
    id: String,
    output: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum RecordStatus {
    /// The runner has started.
    Opened,
    /// A test has started. Not every hook writes this.
    Started,
    Passed,
    Failed,
    Skipped,
    StoppedEarly,
}

/// Parses a log. `project` is removed from the start of each id. A test that started and never finished has failed.
pub fn parse(log: impl BufRead, project: &str) -> io::Result<TestReport> {
    let prefix = format!("{project}/");
    let mut report = TestReport::default();
    let mut unfinished = BTreeSet::new();
    for line in log.lines() {
        let record: Record = serde_json::from_str(&line?)
            .map_err(|error| io::Error::other(format!("a line is not a test's result: {error}")))?;
        let id = TestReport::bounded_id(record.id.strip_prefix(&prefix).unwrap_or(&record.id));
        let status = match record.status {
            RecordStatus::Passed => TestStatus::Passed,
            RecordStatus::Failed => TestStatus::Failed,
            RecordStatus::Skipped => TestStatus::Skipped,
            RecordStatus::Started if unfinished.len() < MAX_TESTS => {
                unfinished.insert(id);
                continue;
            }
            RecordStatus::StoppedEarly => {
                report.has_stopped_early = true;
                continue;
            }
            RecordStatus::Opened | RecordStatus::Started => continue,
        };
        unfinished.remove(&id);
        report.add(&id, status, &PlainText::convert(record.output.as_bytes()));
    }
    for id in unfinished {
        report.add(&id, TestStatus::Failed, "The test started and never finished.");
        report.has_stopped_early = true;
    }
    Ok(report)
}
