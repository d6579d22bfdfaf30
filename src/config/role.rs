//! Role files, built in and the developer's own, and how one extends another.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;

use super::places::Places;
use super::source::Source;
use super::values;
use crate::domain::role::{Decision, Role, Rule};
use crate::domain::task::Budget;
use crate::domain::text;
use crate::error::{Error, Result};
use crate::policy::command_rule::CommandRule;
use crate::policy::files::pattern_flaw;

pub const DEFAULT: &str = "coder";

const BUILT_IN: [(&str, &str); 1] = [(DEFAULT, include_str!("../../roles/coder.toml"))];

const UNSUPPORTED: [&str; 14] = [
    "model",
    "propose",
    "network",
    "limits",
    "host",
    "tools",
    "actions",
    "git",
    "model_calls",
    "tokens",
    "cost",
    "repeats",
    "rounds",
    "idle_rounds",
];

/// The roles that a task in `project` can name.
pub struct Roles<'a> {
    pub places: &'a Places,
    pub project: &'a Path,
}

type List = Option<Vec<Spanned<String>>>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RoleFile {
    extends: Option<Spanned<String>>,
    env: List,
    files: FilesTable,
    commands: CommandsTable,
    gates: GatesTable,
    budget: BudgetTable,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct FilesTable {
    read: List,
    hide: List,
    hide_untracked: List,
    show: List,
    write: List,
    ask: List,
    protect: List,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct CommandsTable {
    default: Option<Decision>,
    allow: List,
    ask: List,
    deny: List,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
struct GatesTable {
    timeout: Option<Spanned<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(super) struct BudgetTable {
    time: Option<Spanned<String>>,
    idle: Option<Spanned<String>>,
}

impl Roles<'_> {
    pub fn load(&self, name: &str) -> Result<Role> {
        Ok(Role { name: name.into(), ..self.inherit(name, &mut Vec::new())? })
    }

    /// `heirs` are the developer's own roles that are being read on the way to this one.
    fn inherit(&self, name: &str, heirs: &mut Vec<String>) -> Result<Role> {
        values::name("a role's name", name)?;
        let built_in = BUILT_IN.iter().find(|(known, _)| *known == name);
        // A file with a built-in role's name can extend that role.
        let circular = heirs.iter().any(|heir| heir == name);
        let own = if circular { None } else { Source::read_if_present(&self.folder().join(format!("{name}.toml")))? };
        let is_own = own.is_some();
        let source = match (own, built_in) {
            (Some(source), _) => source,
            (None, Some((_, text))) => Source::new(format!("built-in {name}.toml"), text),
            (None, None) if circular => {
                return Err(Error::usage(format!(
                    "roles extend each other in a circle: {} → {name}",
                    heirs.join(" → ")
                ))
                .hint(format!("let one of them extend \"{DEFAULT}\"")));
            }
            (None, None) => return Err(self.missing(name)),
        };
        let file: RoleFile = source.parse(&UNSUPPORTED)?;
        heirs.push(name.into());
        let parent = match &file.extends {
            Some(parent) => source.convert(parent, |parent| self.inherit(parent, heirs))?,
            None if is_own => self.inherit(DEFAULT, heirs)?,
            None => Role::default(),
        };
        file.extend(parent, &source, self.project)
    }

    fn folder(&self) -> PathBuf {
        self.places.config.join("roles")
    }

    fn missing(&self, name: &str) -> Error {
        let error = Error::usage(format!("no role \"{name}\""));
        let in_project = self.project.join(format!(".checkrein/roles/{name}.toml"));
        if in_project.exists() {
            return error.hint(format!(
                "a project's own roles are not read: review {}, then copy it to {}",
                in_project.display(),
                self.folder().display()
            ));
        }
        let files = std::fs::read_dir(self.folder()).into_iter().flatten().flatten();
        let own = files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".toml")?.to_owned()));
        let mut known: Vec<String> = own.chain(BUILT_IN.map(|(name, _)| name.to_owned())).collect();
        known.sort();
        known.dedup();
        error.suggest(name, &known).hint(format!("your own roles are files in {}", self.folder().display()))
    }
}

impl RoleFile {
    /// A key replaces the inherited one, except that lists which forbid add to it.
    fn extend(&self, mut role: Role, source: &Source, project: &Path) -> Result<Role> {
        let pattern: &dyn Fn(&str) -> Result<()> = &|text| pattern(text, project);
        let (files, commands) = (&mut role.files, &mut role.commands);
        for (rules, list, adds, read) in [
            (&mut files.read, &self.files.read, false, pattern),
            (&mut files.hide, &self.files.hide, true, pattern),
            (&mut files.hide_untracked, &self.files.hide_untracked, true, pattern),
            (&mut files.show, &self.files.show, false, pattern),
            (&mut files.write, &self.files.write, false, pattern),
            (&mut files.ask, &self.files.ask, false, pattern),
            (&mut files.protect, &self.files.protect, true, pattern),
            (&mut commands.allow, &self.commands.allow, false, &command_rule),
            (&mut commands.ask, &self.commands.ask, false, &command_rule),
            (&mut commands.deny, &self.commands.deny, true, &command_rule),
        ] {
            let Some(list) = list else { continue };
            if !adds {
                rules.clear();
            }
            for text in list {
                source.convert(text, |text| read(text))?;
                rules.push(Rule { text: text.get_ref().clone(), source: source.position(text.span().start) });
            }
        }
        commands.default = self.commands.default.or(commands.default);
        if let Some(names) = &self.env {
            role.env = names.iter().map(|name| source.convert(name, |name| variable(name))).collect::<Result<_>>()?;
        }
        role.gate_timeout =
            source.convert_optional(&self.gates.timeout, |text| values::limit(text))?.unwrap_or(role.gate_timeout);
        role.budget = self.budget.within(source, Budget::default())?.or(role.budget);
        Ok(role)
    }
}

impl BudgetTable {
    /// The budget as written, which may be tighter than `widest` and never wider.
    pub(super) fn within(&self, source: &Source, widest: Budget) -> Result<Budget> {
        let read = |value: &Option<Spanned<String>>, widest: Option<Duration>| {
            source.convert_optional(value, |written| match (values::limit(written)?, widest) {
                (limit, Some(widest)) if limit > widest => {
                    Err(Error::usage(format!("{written} is more than the role's {}", text::duration(widest)))
                        .hint("a task can only tighten its role's budget: lower it, or use a role with a larger one"))
                }
                (limit, _) => Ok(limit),
            })
        };
        Ok(Budget { time: read(&self.time, widest.time)?, idle: read(&self.idle, widest.idle)? })
    }
}

fn pattern(text: &str, project: &Path) -> Result<()> {
    // A leading / anchors a pattern at the project's root, so a path of the host would quietly match nothing.
    let start: PathBuf = Path::new(text.trim_start_matches('!')).components().take(3).collect();
    let inside = start.strip_prefix("/").ok().filter(|inside| inside.components().count() == 2);
    let is_host_path = inside.is_some_and(|inside| project.starts_with(&start) && !project.join(inside).exists())
        || (Path::new(text).starts_with(project) && !project.join(&text[1..]).exists());
    let flaw = pattern_flaw(text).or(is_host_path.then(|| "it is a path of this machine".into()));
    flaw.map_or(Ok(()), |why| {
        Err(Error::usage(format!("\"{text}\" cannot be a file pattern: {why}"))
            .hint("write it as in a .gitignore at the project's root, such as \"src/**\""))
    })
}

fn command_rule(text: &str) -> Result<()> {
    CommandRule::parse(text).map(drop).map_err(|why| {
        Error::usage(format!("\"{text}\" cannot be a command rule: {why}"))
            .hint("write a program and its first words, such as \"git push\" or \"rm -r\"")
    })
}

fn variable(name: &str) -> Result<String> {
    if !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Ok(name.to_owned());
    }
    Err(Error::usage(format!("\"{name}\" is not a variable's name"))
        .hint("give the name alone; its value comes from the shell that adds the task"))
}
