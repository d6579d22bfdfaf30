//! Reads test results from what a check prints, for the runners that have no hook.

mod cargo;
mod go;
mod nextest;
mod unittest;

use crate::domain::test_report::{MAX_OUTPUT_BYTES, TestReport};
use crate::terminal::plain::PlainText;

/// Parses a check's output as it arrives, so that no result is lost when the stored output is cut.
#[derive(Default)]
pub struct OutputParser {
    text: PlainText,
    cargo: cargo::CargoParser,
    nextest: nextest::NextestParser,
    go: go::GoParser,
    unittest: unittest::UnittestParser,
}

/// The results that an output holds, by runner. Each is `None` if the output does not look like that runner's.
#[derive(Default)]
pub struct PrintedReports {
    pub cargo: Option<TestReport>,
    pub nextest: Option<TestReport>,
    pub go: Option<TestReport>,
    pub unittest: Option<TestReport>,
}

impl OutputParser {
    pub fn feed(&mut self, bytes: &[u8]) {
        let lines = self.text.feed(bytes);
        self.read_lines(&lines);
    }

    pub fn finish(mut self) -> PrintedReports {
        let last_line = self.text.finish();
        self.read_lines(&last_line);
        PrintedReports {
            cargo: self.cargo.finish(),
            nextest: self.nextest.finish(),
            go: self.go.finish(),
            unittest: self.unittest.finish(),
        }
    }

    fn read_lines(&mut self, lines: &str) {
        for line in lines.lines() {
            self.nextest.read(line);
            // nextest repeats what a failed test printed, which looks like the output of `cargo test`.
            if !self.nextest.is_running() {
                self.cargo.read(line);
            }
            self.go.read(line);
            self.unittest.read(line);
        }
    }
}

/// Adds a line to a test's output, unless that is full.
fn push_line(output: &mut String, line: &str) {
    if output.len() < MAX_OUTPUT_BYTES {
        output.push_str(&line[..line.floor_char_boundary(MAX_OUTPUT_BYTES)]);
        output.push('\n');
    }
}

/// Returns the number before `word` in a summary such as `2 passed; 1 failed`, or 0 if there is none.
fn number_before(summary: &str, word: &str) -> usize {
    let Some((before, _)) = summary.split_once(&format!(" {word}")) else { return 0 };
    before.rsplit(' ').next().and_then(|number| number.parse::<u32>().ok()).unwrap_or(0) as usize
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::test_report::TestStatus::*;

    fn parse(output: &str) -> PrintedReports {
        let mut parser = OutputParser::default();
        output.as_bytes().chunks(7).for_each(|chunk| parser.feed(chunk));
        parser.finish()
    }

    #[test]
    fn a_rust_test_that_prints_between_its_name_and_its_result_is_still_read() {
        let output = "     Running unittests src/lib.rs (target/debug/deps/shop-0a1b)\n\nrunning 2 tests\n\
            test a ... noise\nok\ntest b ... more noise\nFAILED\n\nfailures:\n\nfailures:\n    b\n\n\
            test result: FAILED. 1 passed; 1 failed; 0 ignored; 0 measured; 0 filtered out; finished in 0.00s\n";
        let report = parse(output).cargo.unwrap();
        assert_eq!((report.status_of("shop::a"), report.status_of("shop::b")), (Some(Passed), Some(Failed)));
    }

    #[test]
    fn a_rust_test_that_exits_the_process_has_failed() {
        let report = parse("running 2 tests\ntest a ... ok\ntest b ... ").cargo.unwrap();
        assert_eq!((report.status_of("a"), report.status_of("b")), (Some(Passed), Some(Failed)));
    }

    #[test]
    fn what_a_go_test_logs_is_not_a_result() {
        let output = "=== RUN   TestA\n    a_test.go:5: inner:\n        --- FAIL: TestInner (0.00s)\n\
            --- PASS: TestA (0.00s)\nPASS\nok  \tshop\t0.002s\n";
        assert_eq!(Vec::from_iter(parse(output).go.unwrap().ids()), ["shop::TestA"]);
    }

    #[test]
    fn what_a_passing_test_prints_does_not_fail_it() {
        let go = parse(
            "=== RUN   TestA\nhi=== RUN   TestA/b\nhi--- PASS: TestA (0.00s)\n    --- PASS: TestA/b (0.00s)\nok  \tshop\t0.1s\n",
        );
        assert_eq!(go.go.unwrap().count(Passed), 2);
        let rust =
            parse("running 1 test\ntest a ... FAILED\nok\n\ntest result: ok. 1 passed; 0 failed\n").cargo.unwrap();
        assert_eq!((rust.count(Passed), rust.count(Failed)), (1, 0));
    }

    #[test]
    fn other_output_is_no_report() {
        let PrintedReports { cargo, nextest, go, unittest } = parse("ok\nFAIL: all\ntest a ... ok\nrunning tests\n");
        assert_eq!([cargo, nextest, go, unittest], [None, None, None, None]);
    }
}
