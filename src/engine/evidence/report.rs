//! Describes a run in Markdown, for a pull request. Whatever an agent wrote is quoted as code, so that it cannot become
//! a link, an image or a mention.

use super::audit::Audit;
use crate::describe::summary::{self, SummaryTone};
use crate::domain::change::Change;
use crate::domain::run::Run;
use crate::domain::task::Task;
use crate::domain::text;
use crate::engine::Engine;
use crate::secrets::masker;
use crate::workspace::diff;

const MAX_LISTED_FILES: usize = 100;
/// How many of the last lines of a failed check's output are shown.
const OUTPUT_LINES: usize = 30;

/// Returns a Markdown description of a run: its result, its checks, its agent's summary and its changed files.
pub fn markdown(engine: &Engine, task: &Task, run: &Run, change: &Change, audit: &Audit) -> String {
    let worker =
        task.spec.agent.as_ref().map_or("A command".into(), |agent| format!("The agent {}", inline_code(agent)));
    let duration =
        run.ended_at().map(|ended| format!(" for {}", text::elapsed(run.started_at, ended))).unwrap_or_default();
    let usage_sentence = run.usage.map(|usage| format!(" It used {usage}.")).unwrap_or_default();
    let mut parts = vec![
        format!("# {}: {}", inline_code(&audit.run), summary::headline(run)),
        // The forge links the pull request to an issue that is named in this way.
        task.spec
            .issue
            .as_ref()
            .map_or_else(|| code_block(&task.spec.subject()), |issue| format!("Closes #{}", issue.number)),
        format!("{worker} worked on it under the role {}{duration}.{usage_sentence}", inline_code(&task.role.name)),
        "## What checkrein found".into(),
    ];
    // An agent may read a pull request, so this leaves out what hidden checks found.
    let findings = summary::finding_lines_for_agent(run);
    let bullets: Vec<_> =
        findings.iter().map(|finding| format!("- {} {}", finding.tone.symbol(), inline_code(&finding.text))).collect();
    parts.push(bullets.join("\n"));
    for finding in findings.iter().filter(|finding| finding.tone != SummaryTone::Good) {
        let Some(digest) = finding.output else { continue };
        let output = engine.check_output(digest);
        parts.push(format!(
            "{}\n\n{}",
            inline_code(&finding.text),
            code_block(&text::last_lines(&output, OUTPUT_LINES))
        ));
    }
    parts.extend(["## What the agent said".into(), code_block(&summary::report_lines(run).join("\n"))]);
    parts.push(format!(
        "## The change: {}, {}",
        text::count(change.files.len(), "file"),
        // The size is only for display, and the run has its own on record.
        diff::size(change, &engine.blobs()).unwrap_or(run.size())
    ));
    let listed = change.files.iter().take(MAX_LISTED_FILES);
    let mut files: Vec<_> =
        listed.map(|file| format!("- {} {}", file.status(), inline_code(&file.path.to_string()))).collect();
    if change.files.len() > MAX_LISTED_FILES {
        files.push(format!("- and {} more", change.files.len() - MAX_LISTED_FILES));
    }
    parts.push(files.join("\n"));
    parts.push(format!("The evidence is a chain of {} events that ends in `{}`.\n", audit.events, audit.head));
    parts.retain(|part| !part.is_empty());
    masker().mask_text(&parts.join("\n\n"))
}

fn inline_code(text: &str) -> String {
    let gap = if text.contains('`') { " " } else { "" };
    let fence = fence(text, 1);
    format!("{fence}{gap}{}{gap}{fence}", text::escape_invisible(text))
}

fn code_block(text: &str) -> String {
    format!("{0}text\n{1}\n{0}", fence(text, 3), text::escape_invisible_multiline(text.trim_end()))
}

/// Returns at least `min_length` backticks, and more than any run of backticks in `text`.
fn fence(text: &str, min_length: usize) -> String {
    "`".repeat(text.split(|c| c != '`').map(|run| run.len() + 1).fold(min_length, usize::max))
}
