//! Writes the message for a change that is committed to a branch.

use super::Change;
use crate::domain::text;

const MAX_SUBJECT_CHARS: usize = 72;

/// Builds the message from the messages of the agent's own commits. Without any, it uses `summary`, and without that
/// the names of the changed files.
pub fn message(commits: &[String], summary: Option<&str>, change: &Change) -> String {
    let message = match (commits, summary.map(str::trim).filter(|summary| !summary.is_empty())) {
        ([only], _) => only.clone(),
        ([first, rest @ ..], _) => {
            let rest: Vec<_> = rest.iter().map(|message| format!("* {}", message.trim())).collect();
            format!("{}\n\n{}", first.trim(), rest.join("\n"))
        }
        ([], Some(summary)) => with_subject(summary),
        ([], None) => {
            let paths: Vec<_> = change.files.iter().map(|file| &file.path).collect();
            with_subject(&format!("Change {}", text::short_list(&paths)))
        }
    };
    text::escape_invisible_multiline(message.replace("\r\n", "\n").trim()) + "\n"
}

/// Splits prose into a subject and a body. The first sentence becomes the subject. If it is too long, it is cut between
/// words and repeated in full in the body.
fn with_subject(prose: &str) -> String {
    let line_end = prose.find('\n').unwrap_or(prose.len());
    let sentence_end = prose.find(". ").map_or(prose.len(), |at| at + 1);
    let (first, rest) = prose.split_at(line_end.min(sentence_end));
    match first.char_indices().nth(MAX_SUBJECT_CHARS) {
        None => format!("{}\n\n{}", first.trim().trim_end_matches('.'), rest.trim()),
        Some((limit, _)) => {
            let last_space = first[..limit].rfind(' ').unwrap_or(limit);
            format!("{}…\n\n{prose}", &first[..last_space])
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_gets_a_subject_and_its_escapes_are_made_visible() {
        let message_for = |summary: &str| message(&[], Some(summary), &Change::default());
        assert_eq!(message_for("Fix the totals."), "Fix the totals\n");
        assert_eq!(message_for("Fix v1.2. It was \x1b[2Jshort."), "Fix v1.2\n\nIt was \\e[2Jshort.\n");
        let long = "rôle ".repeat(20);
        assert_eq!(message_for(&long), format!("{}…\n\n{}\n", "rôle ".repeat(14).trim(), long.trim()));
    }
}
