//! Who gets the keys.

use std::path::PathBuf;
use std::sync::Arc;

use tui_input::Input;

use super::actions::Action;
use super::commands::{NewTask, Order};
use super::form::Form;
use super::reading::diff::FileDiff;
use crate::domain::action::ActionRequest;
use crate::domain::gate::GateId;
use crate::domain::run::RunKey;
use crate::engine::{BranchOptions, Target};

#[derive(Default)]
pub enum Mode {
    #[default]
    Browsing,
    /// Lasts until Ctrl-], even if the run ends: what is being typed must never land on a card.
    Typing(RunKey),
    Confirm(Box<Question>),
    Prompt(Box<Prompt>),
    Filter(Input),
    Pick(Picker),
    Form(Box<Form>),
    Resolve(Box<ActionRequest>),
    Trust(Box<TrustQuestion>),
    KillSwitch(Input),
    /// Lines down.
    Help(usize),
}

pub struct Question {
    pub title: &'static str,
    pub text: String,
    pub key: char,
    pub verb: &'static str,
    pub order: Order,
}

/// Shows the edits to a project's `.checkrein/` files before a task starts.
pub struct TrustQuestion {
    pub task: Box<NewTask>,
    pub diff: Vec<String>,
    /// How many lines it is scrolled down.
    pub top: usize,
    /// The form or the agent's screen, which gets the keys again afterwards.
    pub came_from: Mode,
}

/// A line of text, and perhaps a choice that Tab steps through.
pub struct Prompt {
    pub title: &'static str,
    pub about: String,
    pub text: Input,
    pub choices: &'static [&'static str],
    pub choice: usize,
    pub verb: &'static str,
    pub purpose: Purpose,
}

pub enum Purpose {
    Deny(GateId),
    Reply(GateId),
    Retry(Target),
    Export(Target),
    Branch(Target, BranchOptions),
    Comment(RunKey, Arc<FileDiff>, usize),
}

pub struct Picker {
    pub title: &'static str,
    pub text: Input,
    pub cursor: usize,
    pub items: Vec<Item>,
    /// The project whose agents are to be its items, once they have been found.
    pub agents_of: Option<PathBuf>,
}

pub struct Item {
    pub label: String,
    /// Stands at the right.
    pub aside: String,
    pub pick: Pick,
}

#[derive(Clone)]
pub enum Pick {
    Action(Action),
    File(usize),
    Agent(String),
}

impl Mode {
    pub fn prompt(
        title: &'static str,
        about: String,
        verb: &'static str,
        choices: &'static [&'static str],
        text: &str,
        purpose: Purpose,
    ) -> Self {
        Self::Prompt(Box::new(Prompt { title, about, text: text.into(), choices, choice: 0, verb, purpose }))
    }

    /// The text field that a paste goes to.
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
    /// Those that have each word typed. The ones that begin with it come first.
    pub fn matching(&self) -> Vec<&Item> {
        let typed = self.text.value().to_lowercase();
        let fits = |item: &&Item| typed.split_whitespace().all(|word| item.label.to_lowercase().contains(word));
        let mut all: Vec<_> = self.items.iter().filter(fits).collect();
        all.sort_by_key(|item| {
            (item.label.split(' ').next() != Some(typed.trim()), !item.label.starts_with(typed.trim()))
        });
        all
    }
}
