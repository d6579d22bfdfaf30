//! The findings on the Checks tab that lead somewhere: to a test's output, or to a hunk of the diff.

use super::{ConsoleState, Tab};
use crate::console::view;
use crate::describe::summary::{self, SummaryLine, SummaryTone};

impl ConsoleState {
    /// Returns the indexes of the selected run's findings that lead somewhere, in the order in which the keys visit
    /// them. The output of a check that passed comes last.
    fn linked_findings(&self, findings: &[SummaryLine]) -> Vec<usize> {
        let has_output = |finding: &SummaryLine| {
            finding.output.and_then(|output| self.cache.outputs.get(&output)).is_some_and(|lines| !lines.is_empty())
        };
        let mut linked: Vec<_> = (0..findings.len())
            .filter(|index| findings[*index].place.is_some() || has_output(&findings[*index]))
            .collect();
        linked.sort_by_key(|index| findings[*index].tone == SummaryTone::Good);
        linked
    }

    /// Returns the index in `findings` of the one that the cursor is on.
    pub fn selected_finding(&self, findings: &[SummaryLine]) -> Option<usize> {
        let linked = self.linked_findings(findings);
        linked.get(self.cursor.checked_rem(linked.len())?).copied()
    }

    pub fn findings(&self) -> Vec<SummaryLine> {
        self.run().map(summary::finding_lines).unwrap_or_default()
    }

    /// Moves the cursor to the next or the previous finding, and wraps around at the ends.
    pub fn step_through_findings(&mut self, is_forward: bool) {
        let count = self.linked_findings(&self.findings()).len().max(1);
        self.cursor = (self.cursor % count + if is_forward { 1 } else { count - 1 }) % count;
        self.scroll = 0;
    }

    /// Goes to the hunk that the selected finding is about, or else to its output.
    pub fn follow_finding(&mut self) -> Option<()> {
        let findings = self.findings();
        let index = self.selected_finding(&findings)?;
        match &findings[index].place {
            Some(place) => {
                self.show_tab(Tab::Diff);
                self.is_task_open = true;
                self.place_to_show = Some(place.clone());
                self.show_pending_place();
            }
            None => self.scroll = view::row_of_finding_output(self, index)?,
        }
        Some(())
    }

    /// Moves the Diff tab to the place that a finding has asked for, once the diff has been read.
    pub fn show_pending_place(&mut self) -> Option<()> {
        let place = self.place_to_show.as_ref()?;
        let layout = self.diff_layout()?;
        let file = layout.files.iter().position(|file| file.change.path.to_string() == place.path)?;
        let diff = &layout.files[file];
        let has_line = |lines: &std::ops::Range<usize>| {
            diff.lines[lines.clone()].iter().any(|line| line.sign != '-' && Some(line.numbers[1]) == place.line)
        };
        let hunk = diff.hunks.iter().position(|(_, lines)| has_line(lines)).unwrap_or(0);
        let cursor = layout.first_position_of_file(file) + hunk;
        self.scroll = layout.hunk_positions.get(cursor)?.rows.start;
        self.cursor = cursor;
        Some(())
    }
}
