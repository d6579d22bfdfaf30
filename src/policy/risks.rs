//! Flags the files in a change that deserve a closer look: risky paths, symlinks, edited tests and secrets.

use std::ops::Range;

use super::mask::Masker;
use super::secrets;
use crate::domain::change::{Digest, FileChange, FileKind, markers};
use crate::domain::path::RelPath;
use crate::domain::review::{ChangeFlag, FlagKind};

/// Files and directories that a program on the host runs or obeys without asking, listed under a description of that
/// program. The names are in lower case, and match at any depth.
const RISKY_PATHS: [(&str, &[&str]); 5] = [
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
            ".qwen",
            ".pi",
            ".github/copilot",
            ".github/hooks",
            ".github/extensions",
            ".github/mcp.json",
            ".github/lsp.json",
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

/// Returns the flags for one changed file. `old` and `new` are the file's contents before and after the change, and are
/// empty where the file does not exist. Of a very large file they may be only the start.
pub fn flags(file: &FileChange, old: &[u8], new: &[u8], masker: &Masker) -> Vec<ChangeFlag> {
    let path = file.path.to_string();
    let flag = |kind, why: &str| ChangeFlag { path: path.clone(), kind, reason: why.into(), blocks_auto_apply: true };
    // With a slash at each end of the path, a search for `/name/` matches whole components.
    let padded_path = format!("/{}/", path.to_lowercase());
    let mut flags = Vec::new();

    let is_in_path = |name: &&str| padded_path.contains(name) && padded_path.contains(&format!("/{name}/"));
    if let Some((program, _)) = RISKY_PATHS.iter().find(|(_, names)| names.iter().any(is_in_path)) {
        flags.push(flag(FlagKind::Risky, &format!("may be run by {program} automatically")));
    }

    let is_symlink = file.new.is_some_and(|version| version.kind == FileKind::Link);
    if is_symlink && link_may_escape(file.path.directories().count(), new) {
        flags.push(flag(FlagKind::Link, "is a link that may lead out of the project's files"));
    }

    if file.old.is_some() && markers::gains_conflict(old, new) {
        flags.push(flag(FlagKind::Risky, "has the markers of a conflict"));
    }

    if file.old.is_some() && is_test_path(&padded_path) {
        if file.new.is_none() {
            flags.push(flag(FlagKind::Test, "is a test, and is deleted"));
        } else if new.starts_with(old) && file.old.is_some_and(|version| version.content == Digest::of(old)) {
            // This is the only flag that does not stop an automatic apply.
            flags.push(ChangeFlag {
                blocks_auto_apply: false,
                ..flag(FlagKind::Test, "is a test, and has lines added at its end")
            });
        } else {
            flags.push(flag(FlagKind::Test, "is a test, and is edited"));
        }
    } else if path.ends_with(".rs") && count_rust_tests(new) < count_rust_tests(old) {
        flags.push(flag(FlagKind::Test, "has fewer tests than it had"));
    }

    flags.extend(secret_flags(&file.path, file.old.is_none(), old, new, masker));
    flags
}

/// Returns the flags for the secrets that a change to the file at `path` adds.
pub fn secret_flags(path: &RelPath, is_added: bool, old: &[u8], new: &[u8], masker: &Masker) -> Vec<ChangeFlag> {
    let flag = |why: &str| ChangeFlag {
        path: path.to_string(),
        kind: FlagKind::Secret,
        reason: why.into(),
        blocks_auto_apply: true,
    };
    let mut flags = Vec::new();
    if !masker.find(path.as_bytes()).is_empty() {
        flags.push(flag("has a secret in its name"));
    }
    let name = path.name().to_string_lossy();
    if let Some(line) = line_of_new_secret(old, new, masker) {
        flags.push(flag_for_secret_at(path, line));
    } else if is_added && secrets::is_secret_file(&name) && name.contains('.') {
        flags.push(flag("is named like a file of secrets"));
    }
    flags
}

/// Returns the flag for a file that has a new secret at `line`.
pub fn flag_for_secret_at(path: &RelPath, line: usize) -> ChangeFlag {
    let reason = format!("seems to hold a secret, at line {line}");
    ChangeFlag { path: path.to_string(), kind: FlagKind::Secret, reason, blocks_auto_apply: true }
}

/// Returns where a file's content has secrets. In a binary file only text counts, because a few megabytes of compressed
/// data are enough to look like the login of a URL by chance.
pub fn find_secrets(content: &[u8], masker: &Masker) -> Vec<Range<usize>> {
    let mut secrets = masker.find(content);
    if !secrets.is_empty() && content.contains(&0) {
        secrets.retain(|secret| str::from_utf8(&content[secret.clone()]).is_ok());
    }
    secrets
}

/// Returns the line number of the first secret in `new` that `old` did not already contain.
fn line_of_new_secret(old: &[u8], new: &[u8], masker: &Masker) -> Option<usize> {
    let old_secrets: Vec<&[u8]> = masker.find(old).into_iter().map(|range| &old[range]).collect();
    let secret = find_secrets(new, masker).into_iter().find(|range| !old_secrets.contains(&&new[range.clone()]))?;
    Some(new[..secret.start].split(|byte| *byte == b'\n').count())
}

/// Returns whether a symlink that is `depth` directories below the root may point outside the project, or into `.git`.
/// A `..` that follows a name counts too, because that name could be another symlink.
fn link_may_escape(depth: usize, target: &[u8]) -> bool {
    let parts: Vec<_> = target.split(|byte| *byte == b'/').filter(|part| !matches!(*part, b"" | b".")).collect();
    let levels_up = parts.iter().take_while(|part| **part == b"..").count();
    target.starts_with(b"/")
        || levels_up > depth
        || parts[levels_up..].iter().any(|part| *part == b".." || part.eq_ignore_ascii_case(b".git"))
}

/// Returns whether a path looks like that of a test. The path is in lower case, with a slash at each end.
fn is_test_path(padded_path: &str) -> bool {
    let markers = [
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
    markers.iter().any(|marker| padded_path.contains(marker))
}

/// Counts the tests in a Rust file that are not ignored. Rust keeps tests beside the code, so their path says nothing.
fn count_rust_tests(source: &[u8]) -> usize {
    let source = String::from_utf8_lossy(source);
    let tests = source.matches("#[test]").count() + source.matches("::test]").count();
    let ignored = source.matches("#[ignore").count();
    tests.saturating_sub(ignored)
}
