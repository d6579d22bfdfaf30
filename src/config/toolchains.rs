//! How a project is set up and tested, as far as its manifests and lockfiles tell.

use std::path::Path;

/// One of a project's toolchains.
#[derive(Debug, Clone, PartialEq)]
pub struct DetectedToolchain {
    pub tool: &'static str,
    pub setup: Option<String>,
    pub test: Option<String>,
}

pub fn of(project: &Path) -> Vec<DetectedToolchain> {
    let has = |name: &str| project.join(name).exists();
    // These files only suggest a set-up and a check, which `init` shows to the developer.
    let text = |name: &str| {
        Some(project.join(name))
            .filter(|path| path.is_file())
            .and_then(|path| std::fs::read_to_string(path).ok())
            .unwrap_or_default()
    };
    let habit = |tool, setup: Option<&str>, test: Option<&str>| DetectedToolchain {
        tool,
        setup: setup.map(Into::into),
        test: test.map(Into::into),
    };
    let mut all = Vec::new();
    if has("Cargo.toml") {
        all.push(habit(
            "cargo",
            None,
            Some(if text("Cargo.toml").contains("[workspace]") { "cargo test --workspace" } else { "cargo test" }),
        ));
    }
    if has("package.json") {
        let manifest: serde_json::Value =
            serde_json::from_str(text("package.json").trim_start_matches('\u{feff}')).unwrap_or_default();
        let is_named = |tool: &str| manifest["packageManager"].as_str().is_some_and(|named| named.starts_with(tool));
        let is_tested = manifest["scripts"]["test"].as_str().is_some_and(|line| !line.contains("no test specified"));
        all.push(if has("pnpm-lock.yaml") || has("pnpm-workspace.yaml") || is_named("pnpm") {
            let install = if has("pnpm-lock.yaml") { "CI=1 pnpm install" } else { "pnpm install --no-lockfile" };
            habit(
                "pnpm",
                Some(install),
                is_tested.then_some("pnpm test").or(has("pnpm-workspace.yaml").then_some("pnpm -r test")),
            )
        } else if has("yarn.lock") || is_named("yarn") {
            habit(
                "yarn",
                Some(if has(".yarnrc.yml") { "yarn install --immutable" } else { "yarn install --frozen-lockfile" }),
                is_tested.then_some("yarn test"),
            )
        } else {
            let install = if has("package-lock.json") { "npm ci" } else { "npm install --no-package-lock" };
            habit(
                "npm",
                Some(install),
                is_tested
                    .then_some("npm test")
                    .or(manifest.get("workspaces").map(|_| "npm test --workspaces --if-present")),
            )
        });
    }
    let lists: Vec<_> = ["requirements.txt", "requirements-dev.txt"].into_iter().filter(|name| has(name)).collect();
    let uses_pytest = has("pytest.ini")
        || has("conftest.py")
        || ["pyproject.toml", "setup.cfg"].iter().chain(&lists).any(|name| text(name).contains("pytest"));
    let runner = if uses_pytest {
        "pytest"
    } else if has("tests") && !has("tests/__init__.py") {
        "unittest discover tests"
    } else {
        "unittest"
    };
    if has("uv.lock") {
        all.push(habit("uv", Some("uv sync --locked"), Some(&format!("uv run python -m {runner}"))));
    } else if !lists.is_empty() || has("pyproject.toml") {
        let wanted = if lists.is_empty() {
            " -e .".into()
        } else {
            lists.iter().map(|name| format!(" -r {name}")).collect::<String>()
        };
        let setup = format!(
            "python3 -m venv .venv && .venv/bin/pip install -q{wanted}{}",
            if uses_pytest { " pytest" } else { "" }
        );
        all.push(habit("pip", Some(&setup), Some(&format!(".venv/bin/python -m {runner}"))));
    } else if has("tests/__init__.py") {
        all.push(habit("python", None, Some(&format!("python3 -m {runner}"))));
    }
    if has("go.mod") {
        all.push(habit("go", Some("go mod download"), Some("go test ./...")));
    }
    let makefile = ["GNUmakefile", "Makefile", "makefile"].map(text).concat();
    let target = ["test", "check"].into_iter().find(|name| {
        makefile.lines().any(|line| line.strip_prefix(name).is_some_and(|rest| rest.trim_start().starts_with(':')))
    });
    // Beside a toolchain's own command, make most often only wraps that.
    if let Some(target) = target.filter(|_| all.iter().all(|habit| habit.test.is_none())) {
        all.push(habit("make", None, Some(&format!("make {target}"))));
    }
    all
}
