//! Whether two claims could be about the same thing. In doubt they are.

use crate::domain::queue::SchedulingInfo;

const WILD: [char; 6] = ['*', '?', '[', ']', '{', '}'];

/// `db:staging`. Any other claim is on paths of its task's project.
pub fn is_named(claim: &str) -> bool {
    claim.split('/').next().is_some_and(|start| start.contains(':'))
}

/// The first claim of `wanted` that overlaps one of `held`.
pub fn conflict<'a>(wanted: &'a SchedulingInfo, held: &SchedulingInfo, only_named: bool) -> Option<&'a str> {
    let plain = |name: &str| name.to_lowercase().replace(char::is_whitespace, "");
    let overlap = |a: &str, b: &str| match (is_named(a), is_named(b)) {
        (true, true) => parts_overlap(&plain(a), &plain(b)),
        (false, false) => !only_named && wanted.project == held.project && paths_overlap(&parts(a), &parts(b)),
        _ => false,
    };
    wanted.claims.iter().find(|a| held.claims.iter().any(|b| overlap(a, b))).map(String::as_str)
}

/// As in a .gitignore, a lone pattern holds at any depth.
fn parts(claim: &str) -> Vec<&str> {
    let parts = claim.split('/').filter(|part| !matches!(*part, "" | "."));
    (claim.contains(WILD) && !claim.contains('/')).then_some("**").into_iter().chain(parts).collect()
}

/// A claim on a directory covers all that is in it.
fn paths_overlap(a: &[&str], b: &[&str]) -> bool {
    let is_deep = |part: &str| part.contains("**") || part.matches('{').count() != part.matches('}').count();
    let is_file = |name: &&str| name.trim_start_matches('.').contains('.');
    match (a, b) {
        ([], _) | (_, []) => true,
        ([x, ..], [y, ..]) if is_deep(x) || is_deep(y) => {
            match (a.last().copied().filter(is_file), b.last().copied().filter(is_file)) {
                (Some(x), Some(y)) => parts_overlap(x, y),
                _ => true,
            }
        }
        ([x, a @ ..], [y, b @ ..]) => parts_overlap(x, y) && paths_overlap(a, b),
    }
}

/// By what stands before the first wildcard, and after the last.
fn parts_overlap(a: &str, b: &str) -> bool {
    fn ends(part: &str) -> Option<(&str, &str)> {
        Some((&part[..part.find(WILD)?], &part[part.rfind(WILD)? + 1..]))
    }
    let fits = |name: &str, (start, end): (&str, &str)| name.starts_with(start) && name.ends_with(end);
    match (ends(a), ends(b)) {
        (None, None) => a == b,
        (None, Some(ends)) => fits(a, ends),
        (Some(ends), None) => fits(b, ends),
        (Some(a), Some(b)) => {
            (a.0.starts_with(b.0) || b.0.starts_with(a.0)) && (a.1.ends_with(b.1) || b.1.ends_with(a.1))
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
    fn claims_overlap_unless_they_cannot_meet() {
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
    fn only_names_reach_across_projects() {
        assert!(conflict(&scheduling("p", "src"), &scheduling("q", "src"), false).is_none());
        assert!(conflict(&scheduling("p", "db:a"), &scheduling("q", "db:a"), true).is_some());
    }
}
