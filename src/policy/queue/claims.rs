//! Decides whether the claims of two tasks overlap, in which case the tasks must not run at the same time.
//!
//! A claim is a path or glob in the project, or a name such as `db:staging`. When in doubt, two claims overlap.

use crate::domain::queue::SchedulingInfo;

const WILDCARDS: [char; 6] = ['*', '?', '[', ']', '{', '}'];

/// Returns whether `claim` is a name, such as `db:staging`. Any other claim is a path or glob in its task's project.
pub fn is_named(claim: &str) -> bool {
    claim.split('/').next().is_some_and(|start| start.contains(':'))
}

/// Returns the first claim of `wanted` that overlaps a claim of `held`. With `only_named`, claims on paths are ignored.
pub fn conflict<'a>(wanted: &'a SchedulingInfo, held: &SchedulingInfo, only_named: bool) -> Option<&'a str> {
    // Only one candidate of a group is applied, so they may all write the same files.
    let only_named = only_named || (!wanted.candidates.is_empty() && wanted.candidates == held.candidates);
    let normalize = |name: &str| name.to_lowercase().replace(char::is_whitespace, "");
    let overlap = |a: &str, b: &str| match (is_named(a), is_named(b)) {
        (true, true) => names_overlap(&normalize(a), &normalize(b)),
        (false, false) => {
            !only_named && wanted.project == held.project && paths_overlap(&path_components(a), &path_components(b))
        }
        _ => false,
    };
    wanted.claims.iter().find(|a| held.claims.iter().any(|b| overlap(a, b))).map(String::as_str)
}

/// Splits a claim on paths into its components. As in a .gitignore, a glob without a slash applies at any depth.
fn path_components(claim: &str) -> Vec<&str> {
    let mut components = Vec::new();
    if claim.contains(WILDCARDS) && !claim.contains('/') {
        components.push("**");
    }
    components.extend(claim.split('/').filter(|component| !matches!(*component, "" | ".")));
    components
}

/// Returns whether two lists of components could match the same path. A claim on a directory covers everything in it.
fn paths_overlap(a: &[&str], b: &[&str]) -> bool {
    // A `**`, or braces with a slash between them, can match any number of components.
    let spans_directories =
        |component: &str| component.contains("**") || component.matches('{').count() != component.matches('}').count();
    let has_extension = |name: &str| name.trim_start_matches('.').contains('.');
    let ([a_first, a_rest @ ..], [b_first, b_rest @ ..]) = (a, b) else { return true };
    if spans_directories(a_first) || spans_directories(b_first) {
        // The components no longer line up, so only two different file names can rule out an overlap.
        return match (a.last(), b.last()) {
            (Some(a_name), Some(b_name)) if has_extension(a_name) && has_extension(b_name) => {
                names_overlap(a_name, b_name)
            }
            _ => true,
        };
    }
    names_overlap(a_first, b_first) && paths_overlap(a_rest, b_rest)
}

/// Returns whether two components or names could match the same text. For a glob, only the text before its first
/// wildcard and after its last wildcard is compared.
fn names_overlap(a: &str, b: &str) -> bool {
    fn prefix_and_suffix(glob: &str) -> Option<(&str, &str)> {
        let first_wildcard = glob.find(WILDCARDS)?;
        let last_wildcard = glob.rfind(WILDCARDS)?;
        Some((&glob[..first_wildcard], &glob[last_wildcard + 1..]))
    }
    match (prefix_and_suffix(a), prefix_and_suffix(b)) {
        (None, None) => a == b,
        (None, Some((prefix, suffix))) => a.starts_with(prefix) && a.ends_with(suffix),
        (Some((prefix, suffix)), None) => b.starts_with(prefix) && b.ends_with(suffix),
        (Some((a_prefix, a_suffix)), Some((b_prefix, b_suffix))) => {
            let prefixes_agree = a_prefix.starts_with(b_prefix) || b_prefix.starts_with(a_prefix);
            let suffixes_agree = a_suffix.ends_with(b_suffix) || b_suffix.ends_with(a_suffix);
            prefixes_agree && suffixes_agree
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scheduling(project: &str, claim: &str) -> SchedulingInfo {
        SchedulingInfo { project: project.into(), claims: vec![claim.into()], ..SchedulingInfo::default() }
    }

    #[test]
    fn claims_overlap_unless_they_cannot_match_the_same_path() {
        let overlap =
            |a, b| [(a, b), (b, a)].map(|(a, b)| conflict(&scheduling("p", a), &scheduling("p", b), false).is_some());
        for (a, b) in [
            ("src/**", "src/a/b.rs"),
            ("./src/", "src/a"),
            ("*.md", "docs"),
            ("src/*.rs", "src/a*"),
            (".", "x"),
            ("db:*", "db:a"),
            ("{a/b,c}/d", "c/d"),
        ] {
            assert_eq!(overlap(a, b), [true; 2], "{a} {b}");
        }
        for (a, b) in [
            ("src/a/**", "src/b/**"),
            ("src/a", "src/ab"),
            ("**/*.md", "Cargo.toml"),
            ("src/*.rs", "src/*.py"),
            ("db:a", "db:b"),
            ("db:a", "**"),
        ] {
            assert_eq!(overlap(a, b), [false; 2], "{a} {b}");
        }
    }

    #[test]
    fn only_named_claims_conflict_across_projects() {
        assert!(conflict(&scheduling("p", "src"), &scheduling("q", "src"), false).is_none());
        assert!(conflict(&scheduling("p", "db:a"), &scheduling("q", "db:a"), true).is_some());
    }
}
