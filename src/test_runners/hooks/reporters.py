"""Writes the result of each test that pytest or unittest runs to a log, in the format that `hook_log.rs` reads."""

from __future__ import annotations

import json
import os
import re
import traceback

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

MAX_OUTPUT = 4000
LOG_DIRECTORY = "CHECKREIN_TEST_LOGS"
# With one of these options, pytest is not meant to run any test.
NO_TEST_OPTIONS = {"--version", "-V", "--help", "-h", "--collect-only", "--co"}

# Tests often replace these with mocks.
write = os.write
encode = json.JSONEncoder(ensure_ascii=False).encode
environment = os.environ


class TestLog:
    """The log of one session of a runner.

    While it is open, the variable that names the directory of logs is unset. A runner that one of the tests starts
    therefore writes no log, and its failures, which may be on purpose, do not count.
    """

    def __init__(self) -> None:
        self.directory = environment.pop(LOG_DIRECTORY)
        path = os.path.join(self.directory, f"{os.urandom(8).hex()}.jsonl")
        self.descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)

    @staticmethod
    def open() -> TestLog | None:
        try:
            return TestLog()
        except (KeyError, OSError):
            return None

    def add(self, status: str, test: str = "", output: str = "") -> None:
        line = encode({"status": status, "id": test, "output": output[-MAX_OUTPUT:]})
        try:
            write(self.descriptor, line.encode(errors="replace") + b"\n")
        except OSError:
            # A log that cannot be written must not fail the tests. checkrein notices the missing results.
            return

    def close(self) -> None:
        environment[LOG_DIRECTORY] = self.directory


class RunningTests:
    """Combines the parts of a test, such as its set-up and its subtests, into one result."""

    def __init__(self, log: TestLog) -> None:
        self.log = log
        self.results: dict[str, tuple[str, str]] = {}

    def start(self, test: str) -> None:
        self.log.add("started", test)
        self.results[test] = ("started", "")

    def update(self, test: str, status: str, output: str = "") -> None:
        if test not in self.results:
            self.log.add(status, test, output)
        elif self.results[test][0] != "failed":
            self.results[test] = (status, output)

    def finish(self, test: str) -> None:
        status, output = self.results.pop(test, ("started", ""))
        if status != "started":
            self.log.add(status, test, output)


class PytestPlugin:
    def __init__(self) -> None:
        self.tests: RunningTests | None = None

    def begin(self) -> None:
        log = TestLog.open()
        self.tests = RunningTests(log) if log else None

    def pytest_collectreport(self, report: Any) -> None:
        if self.tests and not report.passed:
            self.tests.update(report.nodeid, report.outcome, report.longreprtext)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        if self.tests:
            self.tests.start(nodeid)

    def pytest_runtest_logreport(self, report: Any) -> None:
        is_result = (
            report.failed or report.skipped or (report.passed and report.when == "call")
        )
        if self.tests and is_result:
            self.tests.update(
                report.nodeid,
                report.outcome,
                report.longreprtext if report.failed else "",
            )

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if self.tests:
            self.tests.finish(nodeid)

    def pytest_sessionfinish(self, session: Any, exitstatus: int) -> None:
        interrupted = 2
        if self.tests and (
            session.shouldfail or session.shouldstop or exitstatus == interrupted
        ):
            self.tests.log.add("stopped-early")

    def pytest_unconfigure(self) -> None:
        if self.tests:
            self.tests.log.close()


def watch_pytest(module: Any) -> None:
    get_config = module.get_config

    def get_config_with_plugin(*args: Any, **options: Any) -> Any:
        # checkrein also asks for a JUnit report, in case this file is not loaded.
        if "PYTEST_ADDOPTS" in environment:
            environment["PYTEST_ADDOPTS"] = re.sub(
                r"--junitxml=/run/checkrein/\S+ ?", "", environment["PYTEST_ADDOPTS"]
            )
        config = get_config(*args, **options)
        plugin = PytestPlugin()
        config.pluginmanager.register(plugin, "checkrein")
        if NO_TEST_OPTIONS.isdisjoint(config.invocation_params.args):
            plugin.begin()
        return config

    if hasattr(module.Config, "InvocationParams"):
        module.get_config = get_config_with_plugin


def unittest_id(test: Any) -> str:
    """Returns a test's id. For a failed import or `setUpClass`, that is the name of the module or the class."""
    name = str(getattr(test, "test_case", test).id())
    name = re.sub(r"^unittest\.loader\.(_FailedTest|ModuleSkipped)\.", "", name)
    return re.sub(r"^(?:setUp|tearDown)(?:Class|Module) \((.*)\)$", r"\1", name)


def describe_error(kind: Any, error: Any, trace: Any) -> str:
    """Formats an exception without the frames in which unittest calls the test."""
    while trace and "__unittest" in trace.tb_frame.f_globals:
        trace = trace.tb_next
    return "".join(traceback.format_exception(kind, error, trace))


def watch_unittest_result(result: Any, tests: RunningTests) -> None:
    def on(method: str, record: Callable[..., None]) -> None:
        original = getattr(result, method, None)
        if original is None:
            return

        def record_and_call(test: Any, *args: Any, **options: Any) -> Any:
            record(unittest_id(test), *args, *options.values())
            return original(test, *args, **options)

        setattr(result, method, record_and_call)

    def fail(test: str, error: Any) -> None:
        if error:
            tests.update(test, "failed", describe_error(*error))
            if getattr(result, "failfast", False):
                tests.log.add("stopped-early")
        else:
            tests.update(test, "passed")

    on("startTest", tests.start)
    on("stopTest", tests.finish)
    on("addSuccess", lambda test: tests.update(test, "passed"))
    on("addFailure", fail)
    on("addError", fail)
    on("addSubTest", lambda test, _subtest, error: fail(test, error))
    on("addSkip", lambda test, _reason: tests.update(test, "skipped"))
    on("addExpectedFailure", lambda test, _error: tests.update(test, "skipped"))
    on(
        "addUnexpectedSuccess",
        lambda test: tests.update(test, "failed", "It was expected to fail."),
    )


def watch_unittest(module: Any) -> None:
    run = module.TextTestRunner.run

    def run_with_log(runner: Any, test: Any) -> Any:
        log = TestLog.open()
        if log is None:
            return run(runner, test)
        tests = RunningTests(log)
        make_result = runner._makeResult

        def make_watched_result() -> Any:
            result = make_result()
            watch_unittest_result(result, tests)
            return result

        runner._makeResult = make_watched_result
        try:
            return run(runner, test)
        finally:
            del runner._makeResult
            log.close()

    module.TextTestRunner.run = run_with_log


WATCHERS: dict[str, Callable[[Any], None]] = {
    "_pytest.config": watch_pytest,
    "unittest.runner": watch_unittest,
}
