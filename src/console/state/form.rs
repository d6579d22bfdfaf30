//! The state of the form for a new task.

use std::path::PathBuf;

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use tui_input::backend::crossterm::EventHandler;
use tui_input::{Input, InputRequest};

use crate::config::task::TaskFlags;
use crate::console::reading::overview::FormOptions;
use crate::domain::task::{ApplyMode, TaskCommand};

/// The last choice of the Agent field. With it, the Goal field holds a shell command.
const NO_AGENT: &str = "a shell command";
const APPLY_MODES: [ApplyMode; 4] = [ApplyMode::Ask, ApplyMode::Auto, ApplyMode::Earned, ApplyMode::Never];

#[derive(Default)]
pub struct NewTaskForm {
    /// The index of the field that has the focus.
    pub focus: usize,
    /// The text of each field, in the order of [`FormField::ALL`]. A field uses either its text or its entry in
    /// `choices`.
    texts: [Input; 7],
    /// The index of each field's choice. It is not kept in range, so it is taken modulo the number of options.
    choices: [usize; 7],
    /// The agents, roles and check that the form offers, once they have been read.
    pub offered: Option<FormOptions>,
    /// The project that the task is for, and that the options are read from.
    pub project: PathBuf,
    /// Whether the form has been submitted and waits for the result.
    pub is_sent: bool,
    pub error: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum FormField {
    Goal,
    Agent,
    Check,
    Role,
    Apply,
    Project,
    More,
}

/// A new task as the user has described it.
pub struct TaskInput {
    pub project: PathBuf,
    pub flags: TaskFlags,
    /// More keys of a task file, written like the inside of an inline TOML table.
    pub extra_keys: String,
}

impl FormField {
    pub const ALL: [Self; 7] =
        [Self::Goal, Self::Agent, Self::Check, Self::Role, Self::Apply, Self::Project, Self::More];
}

impl NewTaskForm {
    /// Returns an empty form. `project_text` is the project's path as it is shown.
    pub fn new(project: PathBuf, project_text: String) -> Self {
        let mut form = Self { project, ..Self::default() };
        form.texts[FormField::Project as usize] = project_text.into();
        form
    }

    /// Sets the options, and fills in the suggested check unless the user has typed another.
    pub fn set_options(&mut self, offered: FormOptions) {
        let check = &mut self.texts[FormField::Check as usize];
        if check.value() == self.offered.as_ref().map_or("", |earlier| &earlier.suggested_check) {
            *check = offered.suggested_check.as_str().into();
        }
        self.offered = Some(offered);
    }

    /// Returns the choices of a field, or nothing for a text field.
    pub fn options(&self, field: FormField) -> Vec<String> {
        let offered = self.offered.as_ref();
        match field {
            FormField::Agent => {
                offered.map_or(vec![String::new()], |offered| [&offered.agents[..], &[NO_AGENT.into()]].concat())
            }
            FormField::Role => offered.map_or(vec![String::new()], |offered| offered.roles.clone()),
            FormField::Apply => APPLY_MODES.map(|mode| mode.to_string()).into(),
            _ => Vec::new(),
        }
    }

    /// Returns the selected choice of a field, or `None` for a text field.
    pub fn choice(&self, field: FormField) -> Option<String> {
        let mut options = self.options(field);
        self.choices[field as usize].checked_rem(options.len()).map(|at| options.swap_remove(at))
    }

    pub fn text(&self, field: FormField) -> &Input {
        &self.texts[field as usize]
    }

    /// Returns the text of the focused field, unless that field has choices.
    pub fn input(&mut self) -> Option<&mut Input> {
        self.options(FormField::ALL[self.focus]).is_empty().then(|| &mut self.texts[self.focus])
    }

    pub fn is_command(&self) -> bool {
        self.choice(FormField::Agent).is_some_and(|agent| agent == NO_AGENT)
    }

    pub fn is_at_goal(&self) -> bool {
        FormField::ALL[self.focus] == FormField::Goal
    }

    /// Returns whether `key` starts a new line of the goal. Few terminals report Shift-Enter, so there are three.
    pub fn is_line_break(&self, key: KeyEvent) -> bool {
        self.is_at_goal()
            && match key.code {
                KeyCode::Enter => key.modifiers.intersects(KeyModifiers::ALT | KeyModifiers::SHIFT),
                code => code == KeyCode::Char('j') && key.modifiers == KeyModifiers::CONTROL,
            }
    }

    pub fn set_goal(&mut self, goal: &str) {
        self.texts[FormField::Goal as usize] = goal.trim_end().replace("\r\n", "\n").into();
    }

    /// Returns the index of the goal's line that has the cursor, and the cursor's place in that line.
    pub fn goal_cursor(&self) -> (usize, usize) {
        let goal = self.text(FormField::Goal);
        let before: String = goal.value().chars().take(goal.cursor()).collect();
        (before.matches('\n').count(), before.chars().rev().take_while(|character| *character != '\n').count())
    }

    /// Returns where a key that moves by lines puts the goal's cursor, or `None` if it leaves the goal.
    fn moved_goal_cursor(&self, key: KeyCode) -> Option<usize> {
        let lengths: Vec<_> = self.text(FormField::Goal).value().split('\n').map(|line| line.chars().count()).collect();
        let (line, column) = match (key, self.goal_cursor()) {
            (KeyCode::Up, (line, column)) => (line.checked_sub(1)?, column),
            (KeyCode::Down, (line, column)) => (line + 1, column),
            (KeyCode::Home, (line, _)) => (line, 0),
            (KeyCode::End, (line, _)) => (line, usize::MAX),
            _ => return None,
        };
        Some(column.min(*lengths.get(line)?) + lengths[..line].iter().map(|length| length + 1).sum::<usize>())
    }

    /// Handles a key. `expand` turns the text of the Project field into a path.
    pub fn press(&mut self, key: KeyEvent, expand: impl Fn(&str) -> PathBuf) {
        let fields = FormField::ALL.len();
        let options = self.options(FormField::ALL[self.focus]).len();
        match key.code {
            _ if self.is_line_break(key) => drop(self.texts[self.focus].handle(InputRequest::InsertChar('\n'))),
            code if self.is_at_goal()
                && let Some(cursor) = self.moved_goal_cursor(code) =>
            {
                self.texts[self.focus].handle(InputRequest::SetCursor(cursor));
            }
            KeyCode::Tab | KeyCode::Down => self.focus = (self.focus + 1) % fields,
            KeyCode::BackTab | KeyCode::Up => self.focus = (self.focus + fields - 1) % fields,
            KeyCode::Right | KeyCode::Char(' ') if options > 0 => self.choices[self.focus] += 1,
            KeyCode::Left if options > 0 => self.choices[self.focus] += options - 1,
            _ => {
                if let Some(input) = self.input() {
                    input.handle_event(&Event::Key(key));
                }
            }
        }
        // The project is not updated while its path is being typed.
        if FormField::ALL[self.focus] != FormField::Project || key.code == KeyCode::Enter {
            self.project = expand(self.text(FormField::Project).value().trim());
        }
    }

    /// Returns a message if the form lacks something that a task needs.
    pub fn validation_error(&self) -> Option<String> {
        let is_empty =
            [FormField::Goal, FormField::More].iter().all(|field| self.text(*field).value().trim().is_empty());
        is_empty.then(|| format!("Type a {} first.", if self.is_command() { "command" } else { "goal" }))
    }

    /// Returns the task that the form describes.
    pub fn to_task_input(&self) -> TaskInput {
        let text = |field| Some(self.text(field).value().trim().to_owned()).filter(|text| !text.is_empty());
        let chosen = |field| self.choice(field).filter(|choice| !choice.is_empty() && choice != NO_AGENT);
        // A field that is still at its first choice sets no flag, so that the project's defaults or the More field
        // decide.
        let is_changed = |field| self.choice(field).as_ref() != self.options(field).first();
        let flags = TaskFlags {
            goal: text(FormField::Goal),
            command: match text(FormField::Goal) {
                Some(line) if self.is_command() => TaskCommand::Shell(line).argv(),
                _ => Vec::new(),
            },
            agent: chosen(FormField::Agent),
            role: if is_changed(FormField::Role) { chosen(FormField::Role) } else { None },
            apply: is_changed(FormField::Apply)
                .then(|| APPLY_MODES[self.choices[FormField::Apply as usize] % APPLY_MODES.len()]),
            checks: match text(FormField::Check) {
                Some(check) => vec![check],
                None => Vec::new(),
            },
            ..TaskFlags::default()
        };
        TaskInput { project: self.project.clone(), flags, extra_keys: text(FormField::More).unwrap_or_default() }
    }
}
