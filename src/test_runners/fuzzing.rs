//! The fuzz target for test reports, and for the output of test runners.

use super::output::{OutputParser, PrintedReports};
use super::{hook_log, junit};
use crate::fuzz::FuzzTarget;

pub const TEST_REPORTS: FuzzTarget =
    FuzzTarget { name: "test_reports", seeds: test_reports_seeds, check: check_test_reports };

fn test_reports_seeds() -> Vec<Vec<u8>> {
    let seeds: &[&[u8]] = &[
            b"<?xml version='1.0' encoding='ISO-8859-1'?><testsuite><testcase name='a'><failure>&lt;<![CDATA[b]]></failure></testcase></testsuite>",
            b"{\"status\":\"started\",\"id\":\"a\",\"output\":\"\"}\n{\"status\":\"failed\",\"id\":\"a\",\"output\":\"b\"}\n",
            b"     Running a (t/deps/a-1)\nrunning 2 tests\ntest a ... FAILED\nfailures:\n---- a stdout ----\nb\nfailures:\n    a\ntest result: FAILED. 1 passed; 1 ignored\n",
            b"    Starting 1 test across 1 binary\n  FAIL [ 0.1s] (1/1) a b\nc\n     Summary [ 1s] 1/2 tests run: 1 passed, 1 skipped\n",
            b"=== RUN   TestA\nb\n--- PASS: TestA (0s)\nFAIL\tp\t1s\n{\"Time\":1,\"Action\":\"run\",\"Package\":\"p\",\"Test\":\"TestB\"}\n",
            b"======================================================================\nFAIL: a (b.c)\nRan 2 tests in 1s\nFAILED (skipped=1)\n",
        ];
    seeds.iter().map(|seed| seed.to_vec()).collect()
}

/// Every test of a report has a status.
fn check_test_reports(input: &[u8], cut: usize) {
    let mut parser = OutputParser::default();
    parser.feed(&input[..cut]);
    parser.feed(&input[cut..]);
    let PrintedReports { cargo, nextest, go, unittest } = parser.finish();
    let from_files = [junit::parse(input).ok(), hook_log::parse(input, "/project").ok()];
    for report in [cargo, nextest, go, unittest].into_iter().chain(from_files).flatten() {
        assert!(report.ids().all(|id| report.status_of(id).is_some()));
    }
}
