//! Guesses a project's setup and test commands from the manifests and lockfiles at its root.

use std::path::Path;

/// A toolchain that a project appears to use, with the shell commands that install its dependencies and run its tests.
#[derive(Debug, Clone, PartialEq)]
pub struct DetectedToolchain {
    pub tool: &'static str,
    pub setup: Option<String>,
    pub test: Option<String>,
}

impl DetectedToolchain {
    fn new(tool: &'static str, setup: Option<&str>, test: Option<&str>) -> Self {
        Self { tool, setup: setup.map(Into::into), test: test.map(Into::into) }
    }
}

/// Returns every toolchain that `project` appears to use.
pub fn detect(project: &Path) -> Vec<DetectedToolchain> {
    let detected = [detect_cargo(project), detect_node(project), detect_python(project), detect_go(project)];
    let mut toolchains: Vec<_> = detected.into_iter().flatten().collect();
    // When another toolchain has a test command, a Makefile's target usually only wraps that command.
    if toolchains.iter().all(|toolchain| toolchain.test.is_none())
        && let Some(make) = detect_make(project)
    {
        toolchains.push(make);
    }
    toolchains
}

fn detect_cargo(project: &Path) -> Option<DetectedToolchain> {
    if !project.join("Cargo.toml").exists() {
        return None;
    }
    let is_workspace = read_or_empty(project, "Cargo.toml").contains("[workspace]");
    let test = if is_workspace { "cargo test --workspace" } else { "cargo test" };
    Some(DetectedToolchain::new("cargo", None, Some(test)))
}

/// Detects pnpm, yarn or npm, in that order.
fn detect_node(project: &Path) -> Option<DetectedToolchain> {
    let has = |name: &str| project.join(name).exists();
    if !has("package.json") {
        return None;
    }
    let text = read_or_empty(project, "package.json");
    let manifest: serde_json::Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default();
    let declares = |tool: &str| manifest["packageManager"].as_str().is_some_and(|manager| manager.starts_with(tool));
    let has_test_script =
        manifest["scripts"]["test"].as_str().is_some_and(|script| !script.contains("no test specified"));

    if has("pnpm-lock.yaml") || has("pnpm-workspace.yaml") || declares("pnpm") {
        let setup = if has("pnpm-lock.yaml") { "CI=1 pnpm install" } else { "pnpm install --no-lockfile" };
        let test = if has_test_script {
            Some("pnpm test")
        } else if has("pnpm-workspace.yaml") {
            Some("pnpm -r test")
        } else {
            None
        };
        return Some(DetectedToolchain::new("pnpm", Some(setup), test));
    }
    if has("yarn.lock") || declares("yarn") {
        let setup = if has(".yarnrc.yml") { "yarn install --immutable" } else { "yarn install --frozen-lockfile" };
        return Some(DetectedToolchain::new("yarn", Some(setup), has_test_script.then_some("yarn test")));
    }
    let setup = if has("package-lock.json") { "npm ci" } else { "npm install --no-package-lock" };
    let test = if has_test_script {
        Some("npm test")
    } else if manifest.get("workspaces").is_some() {
        Some("npm test --workspaces --if-present")
    } else {
        None
    };
    Some(DetectedToolchain::new("npm", Some(setup), test))
}

/// Detects uv, pip, or a Python project that has tests and no dependencies, in that order.
fn detect_python(project: &Path) -> Option<DetectedToolchain> {
    let has = |name: &str| project.join(name).exists();
    let requirements: Vec<_> =
        ["requirements.txt", "requirements-dev.txt"].into_iter().filter(|name| has(name)).collect();
    let mentions_pytest = |name: &&str| read_or_empty(project, name).contains("pytest");
    let uses_pytest = has("pytest.ini")
        || has("conftest.py")
        || ["pyproject.toml", "setup.cfg"].iter().chain(&requirements).any(mentions_pytest);
    let test_module = if uses_pytest {
        "pytest"
    } else if has("tests") && !has("tests/__init__.py") {
        "unittest discover tests"
    } else {
        "unittest"
    };

    if has("uv.lock") {
        let test = format!("uv run python -m {test_module}");
        return Some(DetectedToolchain::new("uv", Some("uv sync --locked"), Some(&test)));
    }
    if !requirements.is_empty() || has("pyproject.toml") {
        let mut setup = String::from("python3 -m venv .venv && .venv/bin/pip install -q");
        if requirements.is_empty() {
            setup.push_str(" -e .");
        }
        for name in &requirements {
            setup.push_str(&format!(" -r {name}"));
        }
        if uses_pytest {
            setup.push_str(" pytest");
        }
        let test = format!(".venv/bin/python -m {test_module}");
        return Some(DetectedToolchain::new("pip", Some(&setup), Some(&test)));
    }
    if has("tests/__init__.py") {
        return Some(DetectedToolchain::new("python", None, Some(&format!("python3 -m {test_module}"))));
    }
    None
}

fn detect_go(project: &Path) -> Option<DetectedToolchain> {
    if !project.join("go.mod").exists() {
        return None;
    }
    Some(DetectedToolchain::new("go", Some("go mod download"), Some("go test ./...")))
}

/// Detects a Makefile that has a `test` or `check` target.
fn detect_make(project: &Path) -> Option<DetectedToolchain> {
    let makefile = ["GNUmakefile", "Makefile", "makefile"].map(|name| read_or_empty(project, name)).concat();
    let has_target = |target: &&str| {
        makefile.lines().any(|line| line.strip_prefix(target).is_some_and(|rest| rest.trim_start().starts_with(':')))
    };
    let target = ["test", "check"].into_iter().find(has_target)?;
    Some(DetectedToolchain::new("make", None, Some(&format!("make {target}"))))
}

/// Returns the text of a regular file in `project`, or an empty string if it cannot be read. That is safe, because the
/// files only lead to suggestions, which `checkrein init` shows to the user.
fn read_or_empty(project: &Path, name: &str) -> String {
    let path = project.join(name);
    if !path.is_file() {
        return String::new();
    }
    std::fs::read_to_string(path).unwrap_or_default()
}
