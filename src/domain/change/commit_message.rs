//! The message of the commit that a change becomes.

use super::Change;
use crate::domain::text;

const LONGEST_SUBJECT: usize = 72;

/// From the agent's own commits, or else from `about`, or else from the files.
pub fn message(commits: &[String], about: Option<&str>, change: &Change) -> String {
    let whole = match (commits, about.map(str::trim).filter(|about| !about.is_empty())) {
        ([only], _) => only.clone(),
        ([first, rest @ ..], _) => {
            let rest: Vec<_> = rest.iter().map(|message| format!("* {}", message.trim())).collect();
            format!("{}\n\n{}", first.trim(), rest.join("\n"))
        }
        ([], Some(about)) => with_subject(about),
        ([], None) => {
            let paths: Vec<_> = change.files.iter().map(|file| &file.path).collect();
            with_subject(&format!("Change {}", text::some_of(&paths)))
        }
    };
    text::visible_lines(whole.replace("\r\n", "\n").trim()) + "\n"
}

/// Its first sentence becomes the subject. One that is too long for that is cut at a word, and stays in the body.
fn with_subject(prose: &str) -> String {
    let end = [prose.find('\n'), prose.find(". ").map(|at| at + 1)].into_iter().flatten().min().unwrap_or(prose.len());
    let (first, rest) = prose.split_at(end);
    match first.char_indices().nth(LONGEST_SUBJECT) {
        None => format!("{}\n\n{}", first.trim().trim_end_matches('.'), rest.trim()),
        Some((most, _)) => format!("{}…\n\n{prose}", &first[..first[..most].rfind(' ').unwrap_or(most)]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prose_gets_a_subject_and_stays_text() {
        let of = |about: &str| message(&[], Some(about), &Change::default());
        assert_eq!(of("Fix the totals."), "Fix the totals\n");
        assert_eq!(of("Fix v1.2. It was \x1b[2Jshort."), "Fix v1.2\n\nIt was \\e[2Jshort.\n");
        let long = "rôle ".repeat(20);
        assert_eq!(of(&long), format!("{}…\n\n{}\n", "rôle ".repeat(14).trim(), long.trim()));
    }
}
