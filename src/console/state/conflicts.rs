//! The dialog in which the user resolves the conflicts of a change, one at a time.

use crate::console::commands::EngineCommand;
use crate::domain::change::markers::{self, MarkedText, TextPart};
use crate::domain::review::ChangeSelection;
use crate::engine::{ConflictChoice, OpenConflict, Target};

pub struct ConflictDialog {
    pub target: Target,
    pub part: ChangeSelection,
    /// Whether the result goes into the live sandbox, and not into the project.
    pub is_for_sync: bool,
    /// The conflicting files, once they have been read. Their texts include what the user has resolved so far.
    pub files: Option<Vec<OpenConflict>>,
    /// The choice for each file that is done.
    choices: Vec<ConflictChoice>,
    /// For each step so far, the index of its file and the text that the file had before.
    steps: Vec<(usize, Option<MarkedText>)>,
    /// The number of conflicts at the start.
    pub total: usize,
    /// How many lines the conflict is scrolled down.
    pub top: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ConflictSide {
    Mine,
    Theirs,
    Both,
}

impl ConflictDialog {
    pub fn new(target: Target, part: ChangeSelection) -> Self {
        Self { target, part, is_for_sync: false, files: None, choices: Vec::new(), steps: Vec::new(), total: 0, top: 0 }
    }

    pub fn for_sync(target: Target) -> Self {
        Self { is_for_sync: true, ..Self::new(target, ChangeSelection::default()) }
    }

    pub fn set_files(&mut self, files: Vec<OpenConflict>) {
        self.files = Some(files);
        self.total = self.remaining();
    }

    /// Returns the file whose conflict is on screen.
    pub fn current(&self) -> Option<&OpenConflict> {
        self.files.as_ref()?.get(self.choices.len())
    }

    /// Returns the number of conflicts that are still to be resolved.
    pub fn remaining(&self) -> usize {
        let files = self.files.iter().flatten().skip(self.choices.len());
        files.map(|file| file.text.as_ref().map_or(1, MarkedText::conflict_count)).sum()
    }

    pub fn can_choose(&self, side: ConflictSide) -> bool {
        self.current().is_some_and(|file| match side {
            ConflictSide::Mine => true,
            ConflictSide::Theirs => file.conflict.take_theirs.is_some(),
            ConflictSide::Both => file.text.is_some(),
        })
    }

    pub fn can_go_back(&self) -> bool {
        !self.steps.is_empty()
    }

    /// Resolves the conflict on screen, if `side` is possible for it.
    pub fn choose(&mut self, side: ConflictSide) {
        if !self.can_choose(side) {
            return;
        }
        self.remember_step();
        let Some(file) = self.files.iter_mut().flatten().nth(self.choices.len()) else { return };
        let Some(text) = &mut file.text else {
            self.choices.push(if side == ConflictSide::Mine { ConflictChoice::Mine } else { ConflictChoice::Theirs });
            return;
        };
        if let Some(index) = text.first_conflict()
            && let TextPart::Conflict { mine, theirs, .. } = &text.parts[index]
        {
            text.parts[index] = TextPart::Merged(match side {
                ConflictSide::Mine => mine.clone(),
                ConflictSide::Theirs => theirs.clone(),
                ConflictSide::Both => markers::both_sides(mine, theirs),
            });
        }
        if text.first_conflict().is_none() {
            self.choices.push(ConflictChoice::Content(text.to_bytes()));
        }
    }

    /// Resolves all that is left of the current file with the text from the user's editor.
    pub fn accept_edit(&mut self, text: Vec<u8>) {
        self.remember_step();
        self.choices.push(ConflictChoice::Content(text));
    }

    pub fn go_back(&mut self) {
        if let Some((index, text)) = self.steps.pop()
            && let Some(file) = self.files.iter_mut().flatten().nth(index)
        {
            file.text = text;
            self.choices.truncate(index);
            self.top = 0;
        }
    }

    pub fn is_finished(&self) -> bool {
        self.files.is_some() && self.current().is_none()
    }

    /// Returns the command that records the choices, and applies the change or syncs.
    pub fn into_command(self) -> EngineCommand {
        let conflicts = self.files.into_iter().flatten().map(|file| file.conflict);
        let choices = conflicts.zip(self.choices).collect();
        if self.is_for_sync {
            EngineCommand::Sync(self.target, choices)
        } else {
            EngineCommand::ApplyResolved { target: self.target, part: self.part, choices }
        }
    }

    fn remember_step(&mut self) {
        self.steps.push((self.choices.len(), self.current().and_then(|file| file.text.clone())));
        self.top = 0;
    }
}
