//! Tells source files from tests and from the configuration of test runners, and guesses which checks run tests.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::domain::path::{RelPath, normalize};
use crate::domain::task::{Check, check_files};
use crate::policy::deliverables::DeliverPattern;

/// What a changed file is to the tests.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileRole {
    Source,
    /// A test, or the data or a helper of tests.
    Test,
    /// A file that decides which tests run or how they are judged, or that a runner loads by itself.
    RunnerConfig,
    /// A package's manifest or lockfile, in which nothing about the tests has changed.
    Manifest,
}

const TEST_DIRECTORIES: [&str; 14] = [
    "test",
    "tests",
    "__tests__",
    "spec",
    "specs",
    "testdata",
    "test_data",
    "test-data",
    "fixtures",
    "__fixtures__",
    "__mocks__",
    "snapshots",
    "__snapshots__",
    "golden",
];

/// The directories in which monorepos keep their packages.
const PACKAGE_DIRECTORIES: [&str; 4] = ["packages", "crates", "libs", "apps"];

/// The names of runners' configuration and hook files, and of the files that would be imported in place of a runner.
const RUNNER_FILES: [&str; 13] = [
    "conftest.py",
    "pytest.ini",
    ".pytest.ini",
    "pytest.toml",
    ".pytest.toml",
    "sitecustomize.py",
    "usercustomize.py",
    "pytest.py",
    "unittest.py",
    "mocha.opts",
    "nextest.toml",
    "node.config.json",
    "junit-platform.properties",
];
const RUNNER_FILE_PREFIXES: [&str; 9] = [
    "vitest.config.",
    "vitest.workspace.",
    "vitest.setup.",
    "vite.config.",
    "jest.config.",
    "jest.setup.",
    "setuptests.",
    ".mocharc",
    "karma.conf.",
];

const LOCKFILES: [&str; 13] = [
    "cargo.lock",
    "package-lock.json",
    "npm-shrinkwrap.json",
    "pnpm-lock.yaml",
    "yarn.lock",
    "bun.lock",
    "uv.lock",
    "poetry.lock",
    "pdm.lock",
    "go.sum",
    "go.work.sum",
    "gemfile.lock",
    "composer.lock",
];

/// Returns the role of the file at `path`, which the change takes from `old` to `new`. `check_scripts` lists the files
/// that the checks' commands run.
pub fn role(path: &str, old: &str, new: &str, check_scripts: &[String]) -> FileRole {
    let lower = path.to_lowercase();
    let (directory, name) = lower.rsplit_once('/').unwrap_or(("", &lower));
    let is_test = is_test(directory, name);
    let is_shell_script = name.ends_with(".sh") || !name.contains('.');
    let is_runner_config = RUNNER_FILES.contains(&name)
        || RUNNER_FILE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || ["pytest", "unittest"].contains(&directory)
        || directory.split('/').any(|part| part == ".cargo" || part == ".mvn")
        || (check_scripts.iter().any(|script| script == path) && (is_shell_script || !is_test));
    if is_runner_config {
        return FileRole::RunnerConfig;
    }
    match (test_settings(name, old), test_settings(name, new)) {
        _ if is_test => FileRole::Test,
        (Some(before), Some(after)) if before != after => FileRole::RunnerConfig,
        (Some(_), _) => FileRole::Manifest,
        _ if is_lockfile(name) => FileRole::Manifest,
        _ => FileRole::Source,
    }
}

/// Returns whether `path` is a file that `checks` are expected to write, even if the project does not ignore it: a
/// lockfile, a log, a test report or a tool's cache.
pub fn is_check_output(path: &RelPath, checks: &[&Check]) -> bool {
    let name = path.name().to_string_lossy();
    // A pattern that does not parse matches nothing, so the file then counts as rewritten, which is the strict side.
    let mut reports = checks.iter().filter_map(|check| DeliverPattern::parse(check.report.as_ref()?).ok());
    is_lockfile(&name)
        || [".log", ".tsbuildinfo", ".eslintcache"].iter().any(|ending| name.ends_with(ending))
        || (name.ends_with(".xml")
            && ["junit", "TEST-", "coverage", "report", "results"].iter().any(|word| name.contains(word)))
        || path
            .components()
            .any(|part| matches!(part, b"coverage" | b"htmlcov" | b".nyc_output") || part.ends_with(b".egg-info"))
        || reports.any(|pattern| pattern.matches(path))
}

fn is_lockfile(name: &str) -> bool {
    LOCKFILES.iter().any(|lockfile| name.eq_ignore_ascii_case(lockfile))
}

/// Returns whether the file at `path` is a test by its name alone.
pub fn is_test_path(path: &str) -> bool {
    role(path, "", "", &[]) == FileRole::Test
}

fn is_test(directory: &str, name: &str) -> bool {
    // A monorepo's package that is called "spec" holds a specification, and not the tests of the other packages.
    let parents = std::iter::once("").chain(directory.split('/'));
    let is_in_test_directory = directory.split('/').zip(parents).any(|(part, parent)| {
        TEST_DIRECTORIES.contains(&part) && !(part.starts_with("spec") && PACKAGE_DIRECTORIES.contains(&parent))
    });
    let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
    let has_ending = |endings: &[&str]| endings.iter().any(|ending| stem.ends_with(ending));
    let is_named_like_a_test = ["test", "tests"].contains(&stem) || has_ending(&["_test", "_tests"]);
    match extension {
        // Go's tests sit beside the code, and only their names set them apart.
        "go" => stem.ends_with("_test") || directory.split('/').any(|part| part == "testdata"),
        "rs" => is_in_test_directory || is_named_like_a_test,
        "snap" | "golden" | "ambr" => true,
        _ => {
            is_in_test_directory
                || is_named_like_a_test
                || stem.starts_with("test_")
                || stem.starts_with("test-")
                || has_ending(&[".test", ".spec", "-test", ".test-d"])
                || (extension == "rb" && stem.ends_with("_spec"))
        }
    }
}

/// Returns the settings about tests in the manifest called `name`, or `None` if that is not the name of a manifest.
fn test_settings(name: &str, text: &str) -> Option<Vec<String>> {
    let text = text.trim_start_matches('\u{feff}');
    // If a manifest cannot be parsed, all of it counts, so any change to it is a change to the settings.
    let pick = |document: Option<Value>, pointers: &[&str]| match document {
        Some(document) => {
            let settings =
                pointers.iter().filter_map(|pointer| Some(format!("{pointer} {}", document.pointer(pointer)?)));
            let scripts = document["scripts"].as_object().into_iter().flatten();
            let test_scripts =
                scripts.filter(|(name, _)| name.contains("test")).map(|(name, line)| format!("{name} {line}"));
            settings.chain(test_scripts).collect()
        }
        None if text.is_empty() => Vec::new(),
        None => vec![text.to_owned()],
    };
    let lines_with = |words: &[&str]| {
        let has_word = |line: &&str| words.iter().any(|word| line.to_lowercase().contains(word));
        text.lines().filter(has_word).map(|line| line.trim().to_owned()).collect()
    };
    Some(match name {
        "package.json" => pick(serde_json::from_str(text).ok(), &["/jest", "/mocha", "/vitest"]),
        "pyproject.toml" => pick(toml::from_str(text).ok(), &["/tool/pytest", "/project/entry-points/pytest11"]),
        "cargo.toml" => pick(
            toml::from_str(text).ok(),
            &[
                "/test",
                "/lib/test",
                "/lib/doctest",
                "/lib/harness",
                "/package/autotests",
                "/profile/test",
                "/workspace/default-members",
            ],
        ),
        "setup.cfg" | "tox.ini" => {
            let sections = format!("\n{text}");
            let about_pytest = sections
                .split("\n[")
                .filter(|section| section.starts_with("tool:pytest]") || section.starts_with("pytest]"));
            about_pytest.map(|section| section.trim().to_owned()).collect()
        }
        "pom.xml" => lines_with(&["skip", "exclude>", "include>", "testfailureignore"]),
        "build.gradle" | "build.gradle.kts" => {
            lines_with(&["ignorefailures", "exclude", "includetest", "enabled", "onlyif"])
        }
        "go.mod" | "requirements.txt" | "setup.py" => Vec::new(),
        _ => return None,
    })
}

/// Returns the files that a check's command `line` may run if it starts in `dir`. They need not exist.
pub fn scripts_of(line: &str, dir: &str) -> Vec<String> {
    let mut scripts = check_files::guess(line);
    let task_runners: [(&str, &[&str]); 4] = [
        ("make", &["Makefile", "makefile", "GNUmakefile"]),
        ("just", &["justfile", "Justfile"]),
        ("tox", &["tox.ini"]),
        ("nox", &["noxfile.py"]),
    ];
    for (program, files) in task_runners {
        if line.split_whitespace().any(|word| word == program) {
            scripts.extend(files.iter().map(|file| (*file).to_owned()));
        }
    }
    let from_root = |script: &String| normalize(&Path::new(dir).join(script)).to_string_lossy().into_owned();
    if dir.is_empty() { scripts } else { scripts.iter().map(from_root).collect() }
}

/// Returns whether a command or a script seems to start a test runner that checkrein gets results from.
pub fn mentions_runner(text: &str) -> bool {
    static RUNNER: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let programs = r"py\.?test|unittest|vitest|jest|mocha|node:test|gotestsum|nextest|mvnw?|gradlew?";
        let subcommands = r"(cargo|go|npm|pnpm|yarn|manage\.py) ([^;&|\n]* )?(t|test)";
        Regex::new(&format!(r"\b({programs}|{subcommands})\b|\bnode\b.* --test\b")).ok()
    });
    // Most checks need no regular expression to be built.
    let hints = ["test", "jest", "mocha", "mvn", "gradle", " t"];
    hints.iter().any(|hint| text.contains(hint)) && RUNNER.as_ref().is_some_and(|runner| runner.is_match(text))
}

#[cfg(test)]
mod tests {
    use super::FileRole::*;
    use super::*;

    #[test]
    fn a_file_has_the_role_that_its_language_gives_it() {
        let scripts = scripts_of("make check && sh tests/run.sh && python3 tests/test_a.py", "");
        assert!(scripts_of("sh ../run.sh", "packages/web").contains(&"packages/run.sh".into()));
        for (path, expected) in [
            ("src/task_spec.rs", Source),
            ("src/test_report.rs", Source),
            ("test/helper.go", Source),
            ("src/contest.py", Source),
            ("packages/spec/src/index.ts", Source),
            ("packages/spec/src/index.test.ts", Test),
            ("packages/web/spec/helper.js", Test),
            ("a_test.go", Test),
            ("tests/test_a.py", Test),
            ("src/__snapshots__/a.test.ts.snap", Test),
            ("tests/conftest.py", RunnerConfig),
            ("tests/run.sh", RunnerConfig),
            ("Makefile", RunnerConfig),
            (".cargo/config.toml", RunnerConfig),
            ("Cargo.lock", Manifest),
        ] {
            assert_eq!(role(path, "", "", &scripts), expected, "{path}");
        }
    }

    #[test]
    fn a_manifest_is_runner_configuration_only_if_its_test_settings_change() {
        let package = |version, test| format!(r#"{{"version": "{version}", "scripts": {{"test": "{test}"}}}}"#);
        assert_eq!(role("package.json", &package(1, "jest"), &package(2, "jest"), &[]), Manifest);
        assert_eq!(role("package.json", &package(1, "jest"), &package(1, "true"), &[]), RunnerConfig);
        assert_eq!(role("pyproject.toml", "", "[tool.pytest.ini_options]\naddopts = '-k a'", &[]), RunnerConfig);
        assert_eq!(role("setup.cfg", "[flake8]\na=1", "[flake8]\na=2", &[]), Manifest);
        assert_eq!(role("Cargo.toml", "[lib]", "[lib]\ntest = false", &[]), RunnerConfig);
    }

    #[test]
    fn the_shell_s_own_test_is_no_runner() {
        for line in
            ["python -m pytest -q", "cargo +nightly test", "npm run test:unit", "node --test", "./gradlew check"]
        {
            assert!(mentions_runner(line), "{line}");
        }
        for line in ["test -f a", "cargo build && test -x target/a", "npm run lint"] {
            assert!(!mentions_runner(line), "{line}");
        }
    }
}
