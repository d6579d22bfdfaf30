//! What in a change is worth a second look.

use super::mask::Masker;
use super::secrets;
use crate::domain::change::{FileChange, FileKind};
use crate::domain::review::{ChangeFlag, FlagKind};

/// Files and directories, at any depth, that something on the host runs or obeys without asking.
const RISKY: [(&str, &[&str]); 5] = [
    (
        "your shell or tools",
        &[
            ".envrc",
            "mise.toml",
            ".mise.toml",
            ".cargo",
            ".npmrc",
            ".yarnrc.yml",
            ".pnpmfile.cjs",
            ".gitattributes",
            ".gitmodules",
        ],
    ),
    (
        "your editor",
        &[".vscode", ".idea", ".zed", ".devcontainer", ".devcontainer.json", ".nvim.lua", ".exrc", ".dir-locals.el"],
    ),
    (
        "CI",
        &[
            ".github/workflows",
            ".github/actions",
            ".gitlab-ci.yml",
            ".circleci",
            ".buildkite",
            ".forgejo",
            ".travis.yml",
            "jenkinsfile",
            "azure-pipelines.yml",
        ],
    ),
    (
        "an agent",
        &[
            ".claude",
            ".codex",
            ".gemini",
            ".cursor",
            ".opencode",
            ".agents",
            ".mcp.json",
            "opencode.json",
            "opencode.jsonc",
            ".aider.conf.yml",
        ],
    ),
    (
        "a git hook",
        &[
            ".husky",
            ".githooks",
            ".git-hooks",
            "githooks",
            ".hooks",
            ".pre-commit-config.yaml",
            "lefthook.yml",
            ".lefthook.yml",
        ],
    ),
];

/// `old` and `new` are the file's contents, and empty where it is absent.
pub fn flags(file: &FileChange, old: &[u8], new: &[u8], masker: &Masker) -> Vec<ChangeFlag> {
    let (path, mut flags) = (file.path.to_string(), Vec::new());
    let mut flag = |kind, holds, why: &str| flags.push(ChangeFlag { path: path.clone(), kind, why: why.into(), holds });
    let enclosed = format!("/{}/", path.to_lowercase());
    if let Some((who, _)) =
        RISKY.iter().find(|(_, names)| names.iter().any(|name| enclosed.contains(&format!("/{name}/"))))
    {
        flag(FlagKind::Risky, true, &format!("may be run by {who}, unasked"));
    }
    if file.new.is_some_and(|new| new.form == FileKind::Link) && may_leave(file.path.directories().count(), new) {
        flag(FlagKind::Link, true, "is a link that may lead out of the project's files");
    }
    if file.old.is_some() && is_test(&enclosed) {
        match file.new.is_some() {
            false => flag(FlagKind::Test, true, "is a test, and is deleted"),
            true if new.starts_with(old) => flag(FlagKind::Test, false, "is a test, and has lines added at its end"),
            true => flag(FlagKind::Test, true, "is a test, and is edited"),
        }
    } else if path.ends_with(".rs") && tests_in(new) < tests_in(old) {
        flag(FlagKind::Test, true, "has fewer tests than it had");
    }
    if !masker.find(file.path.as_bytes()).is_empty() {
        flag(FlagKind::Secret, true, "has a secret in its name");
    }
    let known: Vec<_> = masker.find(old).into_iter().map(|range| &old[range]).collect();
    if let Some(range) = masker.find(new).into_iter().find(|range| !known.contains(&&new[range.clone()])) {
        flag(
            FlagKind::Secret,
            true,
            &format!("seems to hold a secret, at line {}", new[..range.start].split(|byte| *byte == b'\n').count()),
        );
    } else if file.old.is_none()
        && secrets::is_secret_file(&file.path.name().to_string_lossy())
        && path.rsplit('/').next().is_some_and(|name| name.contains('.'))
    {
        flag(FlagKind::Secret, true, "is named like a file of secrets");
    }
    flags
}

/// A `..` after a name may climb out through another link.
fn may_leave(depth: usize, target: &[u8]) -> bool {
    let parts: Vec<_> = target.split(|byte| *byte == b'/').filter(|part| !matches!(*part, b"" | b".")).collect();
    let climbs = parts.iter().take_while(|part| **part == b"..").count();
    target.starts_with(b"/")
        || climbs > depth
        || parts[climbs..].iter().any(|part| *part == b".." || part.eq_ignore_ascii_case(b".git"))
}

fn is_test(enclosed: &str) -> bool {
    let marks = [
        "/test/",
        "/tests/",
        "/__tests__/",
        "/spec/",
        "/testdata/",
        "/test_",
        "_test.",
        "_spec.",
        ".test.",
        ".spec.",
        "/tests.",
        "/conftest.py/",
    ];
    marks.iter().any(|mark| enclosed.contains(mark))
}

/// Rust keeps tests beside the code.
fn tests_in(source: &[u8]) -> usize {
    let source = String::from_utf8_lossy(source);
    ["#[test]", "::test]"]
        .iter()
        .map(|mark| source.matches(mark).count())
        .sum::<usize>()
        .saturating_sub(source.matches("#[ignore").count())
}
