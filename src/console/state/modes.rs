//! The console's modes. The mode decides where the keys go: to the views, to a run's terminal, or to a dialog.

use std::path::PathBuf;
use std::sync::Arc;

use tui_input::Input;

use super::conflicts::ConflictDialog;
use super::form::NewTaskForm;
use crate::console::actions::ConsoleAction;
use crate::console::commands::{EngineCommand, NewTask};
use crate::console::paste::PastedFile;
use crate::console::reading::diff::FileDiff;
use crate::domain::action::ActionRequest;
use crate::domain::gate::GateId;
use crate::domain::run::RunKey;
use crate::engine::{BranchOptions, Target};

#[derive(Default)]
pub enum ConsoleMode {
    /// The keys trigger the actions of the action table.
    #[default]
    Browsing,
    /// The keys go to a run's terminal. This lasts until Ctrl-], even if the run ends, so that typed text can never
    /// answer a gate. Opening an agent enters this mode before its run exists. Until that run is live, this holds
    /// `RunKey::default()`, which matches no run.
    Typing(RunKey),
    Confirm(Box<ConfirmDialog>),
    Prompt(Box<PromptDialog>),
    Filter(Input),
    Pick(Picker),
    Form(Box<NewTaskForm>),
    /// The user is asked whether this action on the host took effect.
    Resolve(Box<ActionRequest>),
    Conflicts(Box<ConflictDialog>),
    Land(Box<LandDialog>),
    Trust(Box<TrustDialog>),
    /// Every run is frozen. The user types "kill" into this field to end them all.
    KillSwitch(Input),
    /// The help is open, and scrolled down by this many lines.
    Help(usize),
}

/// Asks the user to confirm a command by pressing `key`.
pub struct ConfirmDialog {
    pub title: &'static str,
    pub text: String,
    pub key: char,
    /// The label beside the key.
    pub verb: &'static str,
    pub command: EngineCommand,
}

/// Asks whether to put changes in the merge queue, and how.
pub struct LandDialog {
    pub targets: Vec<Target>,
    /// This is set if the user has marked no task, so that the targets are all that look ready in this project.
    pub project: Option<PathBuf>,
    pub commit: bool,
    pub retry: bool,
}

/// Shows the edits to a project's `.checkrein/` files before a task starts.
pub struct TrustDialog {
    pub task: Box<NewTask>,
    pub diff: Vec<String>,
    /// How many lines the diff is scrolled down.
    pub top: usize,
    /// The mode to return to afterwards: the form, or the agent's terminal.
    pub came_from: ConsoleMode,
}

/// Asks for a line of text, and optionally for a choice that Tab steps through.
pub struct PromptDialog {
    pub title: &'static str,
    /// The explanation above the text field.
    pub about: String,
    pub text: Input,
    pub choices: &'static [&'static str],
    pub choice: usize,
    /// The label beside the Enter key.
    pub verb: &'static str,
    pub purpose: PromptPurpose,
}

/// What the text of a prompt is for.
pub enum PromptPurpose {
    Deny(GateId),
    Reply(GateId),
    Retry(Target),
    Export(Target),
    /// A message for a headless agent. `typed_into` is set if the user began it in the run's terminal.
    Say {
        target: Target,
        typed_into: Option<RunKey>,
    },
    Branch(Target, BranchOptions),
    /// A comment on the hunk with this number in a file of a run's diff.
    Comment(RunKey, Arc<FileDiff>, usize),
}

/// A list that the user filters by typing, and then picks from.
pub struct Picker {
    pub title: &'static str,
    pub text: Input,
    pub cursor: usize,
    pub items: Vec<PickerItem>,
    /// For a picker of agents, the project whose agents become the items once they have been read.
    pub agents_of: Option<PathBuf>,
}

pub struct PickerItem {
    pub label: String,
    /// The text at the right end of the item's row.
    pub detail: String,
    pub target: PickerTarget,
}

/// What picking an item selects.
#[derive(Clone)]
pub enum PickerTarget {
    Action(ConsoleAction),
    File(usize),
    Agent(String),
    Port(u16),
}

/// A paste that may name files which the agent lacks. The run gets no input until that is settled.
pub struct PendingPaste {
    pub run: RunKey,
    /// The paste as the run would get it.
    pub original: Vec<u8>,
    pub typed_since: Vec<u8>,
    /// The files that the user is being asked about.
    pub offer: Option<Vec<PastedFile>>,
}

impl PromptPurpose {
    /// Returns the mode that follows the prompt.
    pub fn mode_afterwards(&self) -> ConsoleMode {
        match self {
            Self::Say { typed_into: Some(run), .. } => ConsoleMode::Typing(*run),
            _ => ConsoleMode::Browsing,
        }
    }
}

impl ConsoleMode {
    pub fn prompt(
        title: &'static str,
        about: String,
        verb: &'static str,
        choices: &'static [&'static str],
        text: &str,
        purpose: PromptPurpose,
    ) -> Self {
        Self::Prompt(Box::new(PromptDialog { title, about, text: text.into(), choices, choice: 0, verb, purpose }))
    }

    /// Returns the text field that a paste goes to, if this mode has one.
    pub fn input(&mut self) -> Option<&mut Input> {
        match self {
            Self::Prompt(prompt) => Some(&mut prompt.text),
            Self::Filter(text) | Self::Pick(Picker { text, .. }) => Some(text),
            Self::Form(form) => form.input(),
            _ => None,
        }
    }
}

impl Picker {
    /// Returns the items that contain every typed word. Those that begin with the typed text come first.
    pub fn matching(&self) -> Vec<&PickerItem> {
        let typed = self.text.value().to_lowercase();
        let is_match =
            |item: &&PickerItem| typed.split_whitespace().all(|word| item.label.to_lowercase().contains(word));
        let mut items: Vec<_> = self.items.iter().filter(is_match).collect();
        items.sort_by_key(|item| {
            (item.label.split(' ').next() != Some(typed.trim()), !item.label.starts_with(typed.trim()))
        });
        items
    }
}
