//! A run in Markdown, fit for a pull request. Whatever an agent wrote stays text in it: no link, picture or mention.

use super::audit::Audit;
use crate::describe::summary::{self, Tone};
use crate::domain::change::Change;
use crate::domain::run::Run;
use crate::domain::task::Task;
use crate::domain::text;
use crate::engine::Engine;
use crate::secrets::masker;
use crate::workspace::diff;

const MOST_FILES: usize = 100;
const OUTPUT_LINES: usize = 30;

pub fn markdown(engine: &Engine, task: &Task, run: &Run, change: &Change, audit: &Audit) -> String {
    let worker = task.spec.agent.as_ref().map_or("A command".into(), |agent| format!("The agent {}", code(agent)));
    let took = run.ended_at().map(|ended| format!(" for {}", text::elapsed(run.started_at, ended))).unwrap_or_default();
    let used = run.usage.map(|usage| format!(" It used {usage}.")).unwrap_or_default();
    let mut parts = vec![
        format!("# {}: {}", code(&audit.run), summary::headline(run)),
        block(&task.spec.subject()),
        format!("{worker} worked on it under the role {}{took}.{used}", code(&task.role.name)),
        "## What checkrein found".into(),
    ];
    let found = summary::found(run);
    parts
        .push(found.iter().map(|it| format!("- {} {}", it.tone.sign(), code(&it.text))).collect::<Vec<_>>().join("\n"));
    for (finding, output) in
        found.iter().filter(|it| it.tone != Tone::Good).filter_map(|it| Some((it, engine.check_output(it.output?))))
    {
        parts.push(format!("{}\n\n{}", code(&finding.text), block(&text::last_lines(&output, OUTPUT_LINES))));
    }
    parts.extend(["## What the agent said".into(), block(&summary::said(run).join("\n"))]);
    parts.push(format!(
        "## The change: {}, {}",
        text::count(change.files.len(), "file"),
        // The size is only for display, and the run has its own on record.
        diff::size(change, &engine.blobs()).unwrap_or(run.size())
    ));
    let files = change
        .files
        .iter()
        .take(MOST_FILES)
        .map(|file| format!("- {} {}", file.status(), code(&file.path.to_string())));
    let more =
        change.files.len().checked_sub(MOST_FILES).filter(|more| *more > 0).map(|more| format!("- and {more} more"));
    parts.push(files.chain(more).collect::<Vec<_>>().join("\n"));
    parts.push(format!("The evidence is a chain of {} events that ends in `{}`.\n", audit.events, audit.head));
    parts.retain(|part| !part.is_empty());
    masker().mask_text(&parts.join("\n\n"))
}

fn code(text: &str) -> String {
    let (fence, gap) = (fence(text, 1), if text.contains('`') { " " } else { "" });
    format!("{fence}{gap}{}{gap}{fence}", text::visible(text))
}

fn block(text: &str) -> String {
    format!("{0}text\n{1}\n{0}", fence(text, 3), text::visible_lines(text.trim_end()))
}

/// Longer than any run of backticks in `text`.
fn fence(text: &str, least: usize) -> String {
    "`".repeat(text.split(|c| c != '`').map(|run| run.len() + 1).fold(least, usize::max))
}
