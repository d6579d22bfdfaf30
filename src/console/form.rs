//! The short form for a new task.

use std::path::PathBuf;

use crossterm::event::{Event, KeyCode, KeyEvent};
use tui_input::Input;
use tui_input::backend::crossterm::EventHandler;

use super::reading::overview::Offer;
use crate::config::task::TaskFlags;
use crate::domain::task::{ApplyMode, TaskCommand};

const NO_AGENT: &str = "a shell command";
const APPLY: [ApplyMode; 4] = [ApplyMode::Ask, ApplyMode::Auto, ApplyMode::Earned, ApplyMode::Never];

#[derive(Default)]
pub struct Form {
    pub focus: usize,
    /// In the order of [`Field::ALL`]. A field has either a text or a choice.
    texts: [Input; 7],
    choices: [usize; 7],
    pub offer: Option<Offer>,
    /// The project whose offer is wanted.
    pub project: PathBuf,
    pub is_sent: bool,
    pub error: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Field {
    Goal,
    Agent,
    Check,
    Role,
    Apply,
    Project,
    More,
}

/// What has been filled in.
pub struct Entry {
    pub project: PathBuf,
    pub flags: TaskFlags,
    /// The inside of an inline TOML table.
    pub more: String,
}

impl Field {
    pub const ALL: [Self; 7] =
        [Self::Goal, Self::Agent, Self::Check, Self::Role, Self::Apply, Self::Project, Self::More];
}

impl Form {
    pub fn new(project: PathBuf, shown: String) -> Self {
        let mut form = Self { project, ..Self::default() };
        form.texts[Field::Project as usize] = shown.into();
        form
    }

    /// What the developer has typed stays.
    pub fn take_offer(&mut self, offer: Offer) {
        let check = &mut self.texts[Field::Check as usize];
        if check.value() == self.offer.as_ref().map_or("", |earlier| &earlier.check) {
            *check = offer.check.as_str().into();
        }
        self.offer = Some(offer);
    }

    pub fn options(&self, field: Field) -> Vec<String> {
        let offer = self.offer.as_ref();
        match field {
            Field::Agent => offer.map_or(vec![String::new()], |offer| [&offer.agents[..], &[NO_AGENT.into()]].concat()),
            Field::Role => offer.map_or(vec![String::new()], |offer| offer.roles.clone()),
            Field::Apply => APPLY.map(|mode| mode.to_string()).into(),
            _ => Vec::new(),
        }
    }

    pub fn choice(&self, field: Field) -> Option<String> {
        let mut options = self.options(field);
        self.choices[field as usize].checked_rem(options.len()).map(|at| options.swap_remove(at))
    }

    pub fn text(&self, field: Field) -> &Input {
        &self.texts[field as usize]
    }

    pub fn input(&mut self) -> Option<&mut Input> {
        self.options(Field::ALL[self.focus]).is_empty().then(|| &mut self.texts[self.focus])
    }

    pub fn is_command(&self) -> bool {
        self.choice(Field::Agent).is_some_and(|agent| agent == NO_AGENT)
    }

    /// `expand` makes a path of what is typed.
    pub fn press(&mut self, key: KeyEvent, expand: impl Fn(&str) -> PathBuf) {
        let (fields, options) = (Field::ALL.len(), self.options(Field::ALL[self.focus]).len());
        match key.code {
            KeyCode::Tab | KeyCode::Down => self.focus = (self.focus + 1) % fields,
            KeyCode::BackTab | KeyCode::Up => self.focus = (self.focus + fields - 1) % fields,
            KeyCode::Right | KeyCode::Char(' ') if options > 0 => self.choices[self.focus] += 1,
            KeyCode::Left if options > 0 => self.choices[self.focus] += options - 1,
            _ => drop(self.input().and_then(|input| input.handle_event(&Event::Key(key)))),
        }
        if Field::ALL[self.focus] != Field::Project || key.code == KeyCode::Enter {
            self.project = expand(self.text(Field::Project).value().trim());
        }
    }

    pub fn lack(&self) -> Option<String> {
        let is_empty = [Field::Goal, Field::More].iter().all(|field| self.text(*field).value().trim().is_empty());
        is_empty.then(|| format!("Type a {} first.", if self.is_command() { "command" } else { "goal" }))
    }

    pub fn entry(&self) -> Entry {
        let text = |field| Some(self.text(field).value().trim().to_owned()).filter(|text| !text.is_empty());
        let chosen = |field| self.choice(field).filter(|choice| !choice.is_empty() && choice != NO_AGENT);
        // The first choice is left to the project's defaults, and to More.
        let is_changed = |field| self.choice(field).as_ref() != self.options(field).first();
        let flags = TaskFlags {
            goal: text(Field::Goal),
            command: text(Field::Goal)
                .filter(|_| self.is_command())
                .map(|line| TaskCommand::Shell(line).argv())
                .unwrap_or_default(),
            agent: chosen(Field::Agent),
            role: chosen(Field::Role).filter(|_| is_changed(Field::Role)),
            apply: is_changed(Field::Apply).then(|| APPLY[self.choices[Field::Apply as usize] % APPLY.len()]),
            checks: text(Field::Check).into_iter().collect(),
            ..TaskFlags::default()
        };
        Entry { project: self.project.clone(), flags, more: text(Field::More).unwrap_or_default() }
    }
}
