//! The texts of a long task: checkrein's part of `progress.md`, and the instructions for each round's agent.

use super::RoundFiles;
use super::features::{Feature, FeatureList};
use crate::domain::run::Run;
use crate::domain::task::Task;
use crate::domain::text;

const BEGIN: &str =
    "<!-- checkrein: begin. This part is written anew with each checkpoint; keep your notes below it. -->";
const END: &str = "<!-- checkrein: end -->";
/// The number of checkpoints that a round's instructions describe.
const RECENT_CHECKPOINTS: usize = 5;

/// How far a long task has come.
pub struct RoundProgress<'a> {
    pub task: &'a Task,
    pub list: &'a FeatureList,
    /// The task's checkpoints, oldest first.
    pub checkpoints: Vec<&'a Run>,
}

impl RoundProgress<'_> {
    /// Returns the new text of `progress.md`: checkrein's part, and then whatever the agents wrote in the `earlier`
    /// text. Anything in `earlier` between checkrein's begin and end markers is dropped, so an agent cannot forge that
    /// part.
    pub fn file_text(&self, earlier: &str) -> String {
        let mut notes = String::new();
        let mut is_in_own_part = false;
        for line in earlier.split_inclusive('\n') {
            if line.contains("<!-- checkrein: begin") {
                is_in_own_part = true;
            }
            if !is_in_own_part {
                notes += line;
            }
            if line.contains(END) {
                is_in_own_part = false;
            }
        }
        let mut lines = self.summary();
        lines.push("\n## Evidence\n".into());
        lines.extend(self.list.passing().map(|feature| format!("- {}: {}", feature.id, self.proof(feature))));
        let own_part = lines.join("\n").replace("<!--", "<! --");
        let text = format!("{BEGIN}\n# Progress\n\n{}\n{END}\n\n{}", own_part.trim_end(), notes.trim_start());
        format!("{}\n", text.trim_end())
    }

    /// Explains why a feature counts as passing.
    pub fn proof(&self, feature: &Feature) -> String {
        let marked = |run: &&&Run| run.round.as_ref().is_some_and(|round| round.marked.contains(&feature.id));
        let marked_in = self.checkpoints.iter().find(marked).map(|run| self.task.run_id(run.number));
        let how = match (&feature.check, marked_in) {
            (Some(check), Some(run)) => format!("`{}` has passed since {run}", one_line(check)),
            (Some(check), None) => {
                format!("already marked in the original list, and `{}` runs in each round", one_line(check))
            }
            (None, Some(run)) => format!("the developer approved it in {run}"),
            (None, None) => "already marked in the original list, and not checked".into(),
        };
        if feature.evidence.is_empty() {
            how
        } else {
            format!("{how}; the agent gave {}", one_line(&text::short_list(&feature.evidence)))
        }
    }

    /// Returns the instructions for the agent of the next round. `frozen` lists the files that it may not change.
    pub fn round_instructions(&self, files: &RoundFiles, frozen: &[String]) -> String {
        let checkpoint_line = |run: &&Run| {
            let summary = run.report().and_then(|report| report.summary.as_deref()).unwrap_or("no summary");
            format!("- {}: {}", self.task.run_id(run.number), one_line(summary))
        };
        let recent: Vec<_> = self
            .checkpoints
            .iter()
            .skip(self.checkpoints.len().saturating_sub(RECENT_CHECKPOINTS))
            .map(checkpoint_line)
            .collect();
        let recent = if recent.is_empty() {
            String::new()
        } else {
            format!("\n\nThe latest checkpoints:\n{}", recent.join("\n"))
        };
        let RoundFiles { list, init, progress } = files;
        let frozen = if frozen.is_empty() {
            String::new()
        } else {
            format!(", or of the files of its checks ({}),", text::short_list(frozen))
        };
        let work = match self.list.next() {
            None => {
                "Every feature passes. Do what the developer's message asks, and with none report no-change.".into()
            }
            Some(feature) => {
                let evidence = match feature.check {
                    Some(_) => "You may add to its `evidence`.",
                    None => {
                        "Make files that show it working, in the project and not ignored, and add their paths to its `evidence`."
                    }
                };
                let mark = self.list.edit_to_pass(feature);
                format!(
                    "Build this one feature:\n\n{}\n\nOnce it works, set its {mark} in {list}. {evidence} Any other edit of that \
                     list{frozen} rejects the round, and one of {init} waits for the developer's approval. A feature that is marked and fails rejects it too, as does an earlier one \
                     that breaks. Report with `--next`: the step that the next round should take. It knows only that, and what you write \
                     in {progress} below checkrein's part.",
                    feature.detail_lines().join("\n")
                )
            }
        };
        format!(
            "## This round\n\nThe goal is done in rounds, and you are one of them. If {init} is there, it has been run.\n\n{}{recent}\n\n{work}",
            self.summary().join("\n")
        )
    }

    /// Returns the lines that both `progress.md` and a round's instructions start with.
    fn summary(&self) -> Vec<String> {
        let last = self.checkpoints.last();
        let next = last.and_then(|run| run.report()?.next.as_deref());
        vec![
            format!("- Passing: {} of {}", self.list.passing().count(), self.list.features.len()),
            format!("- Active feature: {}", self.list.next().map_or("none".into(), Feature::title)),
            format!("- Last verified checkpoint: {}", last.map_or("none".into(), |run| self.task.run_id(run.number))),
            format!("- Next step: {}", next.map_or("none was given".into(), one_line)),
        ]
    }
}

/// Returns the instructions for the first round, which writes the list of features.
pub fn initializer_instructions(RoundFiles { list, init, progress }: &RoundFiles) -> String {
    format!(
        "## This round\n\nThe goal is done in rounds, each by an agent that remembers nothing. You are the first: prepare them, and build no feature.\n\n\
         - Write {list}: a JSON array of small features, each `{{\"id\", \"priority\", \"description\", \"steps\": […], \"check\", \"passes\": false, \
         \"evidence\": []}}`. Priority 1 is the most urgent.\n\
         - `check` is a shell line that exits 0 only if the feature works as its user would use it. It must fail today. Write the tests that it \
         runs now, since they are frozen with the list. If it runs a script that later rounds must edit, name its tests in `\"frozen\": […]`. \
         Leave `check` out only where a person must look.\n\
         - Write {init}. It runs before each round and before the checks: it starts whatever they need in the background, and exits 0 if a smoke \
         test passes. Make as much of a skeleton as that takes.\n\
         - Write {progress}, with what a later round must know.\n\n\
         Report with `--next`: the step that the next round should take. The developer then approves the list."
    )
}

/// Makes an agent's text fit on one short line.
fn one_line(words: &str) -> String {
    text::escape_invisible(&text::shorten(&words.split_whitespace().collect::<Vec<_>>().join(" "), 600))
}
