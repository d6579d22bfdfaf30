// Node preloads this file in every process of a check. If the process runs jest, vitest, mocha or node:test, this writes
// the result of each test to a log, in the format that `hook_log.rs` reads.
//
// It listens to the runner from within, and adds no reporter, because a reporter that is given on the command line would
// replace those that the project has configured.
/* node:coverage disable */
"use strict";

const EventEmitter = require("node:events");
const { openSync, writeSync } = require("node:fs");
/** @type {any} */
const Module = require("node:module");
const { Readable } = require("node:stream");

const MAX_OUTPUT = 4000;
const LOG_DIRECTORY = "CHECKREIN_TEST_LOGS";
const directory = process.env[LOG_DIRECTORY];
const program = process.argv[1] ?? "";
const { stringify } = JSON;

/** @typedef {(status: string, names?: string[], output?: string) => void} TestLog */

/**
 * Opens the log of this process, and unsets the variable that names the directory of logs. A runner that one of the
 * tests starts therefore writes no log, and its failures, which may be on purpose, do not count.
 * @returns {TestLog}
 */
function openLog() {
  delete process.env[LOG_DIRECTORY];
  /** @type {number | undefined} */
  let descriptor;
  /** @type {TestLog} */
  const log = (status, names = [], output = "") => {
    const id = wellFormed(names.filter(Boolean).join(" > "));
    try {
      descriptor ??= openSync(`${directory}/${process.pid}-${process.hrtime.bigint()}.jsonl`, "a");
      writeSync(descriptor, `${stringify({ status, id, output: wellFormed(output.slice(0, MAX_OUTPUT)) })}\n`);
    } catch {
      // A log that cannot be written must not fail the tests. checkrein notices the missing results.
    }
  };
  log("opened");
  return log;
}

/** Replaces each half of a surrogate pair, which checkrein could not read. @param {string} text @returns {string} */
function wellFormed(text) {
  return Buffer.from(text).toString();
}

/** @param {any} error @returns {string} */
function describeError(error) {
  return String(error?.stack ?? error?.message ?? "");
}

/** @param {string} state @returns {string} */
function statusOf(state) {
  if (state === "passed" || state === "pass") return "passed";
  return state === "failed" || state === "fail" ? "failed" : "skipped";
}

/** Wraps `runCLI`, through which every way of starting jest passes. */
function watchJest() {
  const load = Module._load;
  Module._load = function (/** @type {any[]} */ ...args) {
    const loaded = load.apply(this, args);
    if (args[0] !== "@jest/core") return loaded;
    const runCLI = async (/** @type {any} */ options, /** @type {any[]} */ ...rest) => {
      if (!process.env[LOG_DIRECTORY] || options.listTests || options.showConfig) return loaded.runCLI(options, ...rest);
      const log = openLog();
      const outcome = await loaded.runCLI(options, ...rest);
      for (const file of outcome.results?.testResults ?? []) {
        if (file.testExecError) log("failed", [file.testFilePath], file.failureMessage ?? "");
        for (const test of file.testResults) {
          const names = [file.testFilePath, ...test.ancestorTitles, test.title];
          log(statusOf(test.status), names, (test.failureMessages ?? []).join("\n"));
        }
      }
      return outcome;
    };
    return new Proxy(loaded, { get: (target, key) => (key === "runCLI" ? runCLI : target[key]) });
  };
}

/** Wraps `start` of the class `Vitest`. Vitest is an ES module, which only a loader hook can reach. */
function watchVitest() {
  /** @type {any} */ (globalThis)[Symbol.for("checkrein.vitest")] = (/** @type {any} */ Vitest) => {
    const start = Vitest.prototype.start;
    Vitest.prototype.start = async function (/** @type {any[]} */ ...args) {
      if (!process.env[LOG_DIRECTORY]) return start.apply(this, args);
      const log = openLog();
      try {
        return await start.apply(this, args);
      } finally {
        for (const file of this.state?.getFiles() ?? []) logVitestTask(log, file, [file.filepath]);
        if (this.config?.bail) log("stopped-early");
      }
    };
  };
  /** @type {(loaded: any, url: string) => any} */
  const exposeClass = (loaded, url) => {
    if (!url.includes("/vitest/dist/") || !/^(class Vitest|var Vitest = class) /m.test(String(loaded.source))) {
      return loaded;
    }
    return { ...loaded, source: `${loaded.source}\n;globalThis[Symbol.for("checkrein.vitest")](Vitest);` };
  };
  if (Module.registerHooks) {
    /** @type {(url: string, context: any, next: any) => any} */
    const load = (url, context, next) => exposeClass(next(url, context), url);
    Module.registerHooks({ load });
  } else {
    const hook = `export const load = async (url, context, next) => (${exposeClass})(await next(url, context), url);`;
    Module.register?.(`data:text/javascript,${encodeURIComponent(hook)}`);
  }
}

/** @param {TestLog} log @param {any} task @param {string[]} names */
function logVitestTask(log, task, names) {
  const output = (task.result?.errors ?? []).map(describeError).join("\n");
  if (!task.tasks) {
    // A test that is marked as expected to fail proves no more than a skipped one.
    const status = statusOf(task.result?.state);
    log(task.fails && status === "passed" ? "skipped" : status, names, output);
  } else if (output) {
    log("failed", names, output);
  }
  for (const child of task.tasks ?? []) logVitestTask(log, child, [...names, child.name]);
}

/** Waits for mocha's runner to announce its start, and then listens to it. */
function watchMocha() {
  const emit = EventEmitter.prototype.emit;
  /** @type {any} */ (EventEmitter.prototype).emit = function (/** @type {[string, ...any[]]} */ ...args) {
    if (args[0] === "start" && this.suite && this.stats) {
      EventEmitter.prototype.emit = emit;
      listenToMocha(this, openLog());
    }
    return emit.apply(this, args);
  };
}

/** @param {any} runner @param {TestLog} log */
function listenToMocha(runner, log) {
  /** @type {(test: any) => string[]} */
  const names = (test) => [test.file ?? test.parent?.file, ...(test.titlePath?.() ?? [test.fullTitle()])];
  runner.on("pass", (/** @type {any} */ test) => log("passed", names(test)));
  runner.on("pending", (/** @type {any} */ test) => log("skipped", names(test)));
  runner.on("fail", (/** @type {any} */ test, /** @type {any} */ error) => {
    // A failed hook stands for its suite, whose remaining tests do not run.
    log("failed", test.type === "hook" ? names(test).slice(0, -1) : names(test), describeError(error));
    if (runner.suite.bail?.()) log("stopped-early");
  });
}

/**
 * Listens to the stream on which node:test reports. `node --test` starts one process for each file, and each of those
 * writes its own log.
 */
function watchNodeTest() {
  const isInOneProcess = process.execArgv.some((word) => word.endsWith("isolation=none"));
  if (process.execArgv.includes("--test") && !process.env.NODE_TEST_CONTEXT && !isInOneProcess) {
    openLog();
    process.env[LOG_DIRECTORY] = directory;
    return;
  }
  /** @type {TestLog | undefined} */
  let log;
  let hasFailed = false;
  if (process.env.NODE_TEST_CONTEXT) {
    log = openLog();
    process.on("exit", () => process.exitCode && !hasFailed && log?.("failed", [program], "The file failed to run."));
  }
  /** @type {string[]} */
  const names = [];
  /** @type {(event: string, test: any) => void} */
  const record = (event, test) => {
    log ??= openLog();
    names.splice(test.nesting, Infinity, test.name);
    const error = test.details?.error;
    if (event !== "test:pass" && event !== "test:fail") return;
    hasFailed ||= event === "test:fail" && !test.todo;
    if (test.details?.type === "suite" && (!error || error.failureType === "subtestsFailed")) return;
    const status = test.skip || test.todo ? "skipped" : statusOf(event.slice("test:".length));
    log(status, [isInOneProcess ? test.file : program, ...names], describeError(error?.cause ?? error));
  };
  /** @this {any} @param {[string, ...any[]]} args */
  function emit(...args) {
    const [event, test] = args;
    const isTestEvent = event === "test:start" || event === "test:pass" || event === "test:fail";
    if (isTestEvent && this.constructor.name === "TestsStream" && (log || process.env[LOG_DIRECTORY])) {
      record(event, test);
    }
    return Object.getPrototypeOf(Readable.prototype).emit.apply(this, args);
  }
  Object.defineProperty(Readable.prototype, "emit", { value: emit, writable: true, configurable: true });
}

if (directory && require("node:worker_threads").isMainThread) {
  if (/\/(\.bin\/vitest|vitest\.mjs)$/.test(program)) {
    watchVitest();
  } else if (/\/(_?mocha(\.c?js)?|mocha\/lib\/cli\/cli\.c?js)$/.test(program)) {
    watchMocha();
  } else {
    watchJest();
    watchNodeTest();
  }
}
