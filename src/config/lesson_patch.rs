//! Makes the edit that a lesson suggests, which is called its patch, in the project's `AGENTS.md` or in a file in its
//! `.checkrein/` directory.

use std::fs;
use std::path::Path;

use toml_edit::{Array, ArrayOfTables, DocumentMut, Item, Table, value};

use super::file::source::{self, TomlSource};
use super::library::DefinitionLibrary;
use super::paths::Paths;
use super::trust::DEFAULTS_FILE;
use super::{role, task};
use crate::domain::lesson::{LessonPatch, RuleList};
use crate::error::{Error, ErrorContext, Result};

/// Applies `patch`. Applying the same patch again changes nothing. A patch to a role affects only this project.
pub fn apply(paths: &Paths, project: &Path, patch: &LessonPatch) -> Result<()> {
    let library = DefinitionLibrary::open(paths, project);
    let path = project.join(patch.file());
    let leaves_project = |ancestor: &&Path| {
        ancestor.is_symlink() && !ancestor.canonicalize().is_ok_and(|target| target.starts_with(project))
    };
    if let Some(link) = path.ancestors().take_while(|ancestor| *ancestor != project).find(leaves_project) {
        return Err(
            Error::refused(format!("{} is a link out of the project", link.display())).hint("make the patch by hand")
        );
    }
    let original = match fs::read_to_string(&path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => None,
        read => Some(read.cannot(format_args!("read {}", path.display()))?),
    };
    let write = |text: &str| {
        fs::create_dir_all(path.parent().unwrap_or(project))
            .and_then(|()| source::write_atomically(&path, text))
            .cannot(format_args!("write {}", path.display()))
    };
    if let LessonPatch::Instruction(line) = patch {
        return write(&append_list_item(original.as_deref().unwrap_or_default(), line));
    }

    // The project's files are trusted again below. That must not also trust edits that the user has not reviewed.
    if let Some(warning) = library.project_files.warning() {
        return Err(Error::refused(warning));
    }
    let mut file: DocumentMut =
        TomlSource::new("", original.as_deref().unwrap_or_default()).text().parse().cannot("read the file")?;
    edit_toml(&mut file, patch, &library, original.is_none())?;
    write(&file.to_string())?;
    let trusted = validate_and_trust(paths, project, patch);
    if trusted.is_err() {
        // Restoring the file may fail too. The file then differs from the trusted version, and the next command says
        // so.
        let _ = match &original {
            Some(text) => source::write_atomically(&path, text),
            None => fs::remove_file(&path),
        };
    }
    trusted
}

/// Returns the Markdown `text` with `line` appended as a list item, unless the text already contains the line.
fn append_list_item(text: &str, line: &str) -> String {
    if text.contains(line) {
        return text.into();
    }
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let Some(last_line) = text.lines().last() else { return format!("- {line}{newline}") };
    // A new list needs a blank line above it.
    let gap = if last_line.starts_with("- ") { "" } else { newline };
    format!("{}{newline}{gap}- {line}{newline}", text.trim_end())
}

/// Makes the patch's edit in a parsed TOML file. `is_new` means that the file does not exist on disk yet.
fn edit_toml(file: &mut DocumentMut, patch: &LessonPatch, library: &DefinitionLibrary, is_new: bool) -> Result<()> {
    let cannot_edit = || {
        Error::refused(format!("{} is laid out in a way that checkrein cannot edit", patch.file()))
            .hint("make the patch by hand")
    };
    if is_new && let LessonPatch::Allow { role, .. } | LessonPatch::Budget { role, .. } = patch {
        file["extends"] = value(role);
    }
    match patch {
        LessonPatch::Allow { role, list, rule } => {
            let role = role::load(library, role)?;
            let (table, key) = list.name().split_once('.').unwrap_or_default();
            let inherited = match list {
                RuleList::Write => role.files.write,
                RuleList::Commands => role.commands.allow,
                RuleList::Hosts => role.network.allow,
            };
            let table =
                file.entry(table).or_insert_with(toml_edit::table).as_table_like_mut().ok_or_else(cannot_edit)?;
            // A list in a role file replaces the inherited list, so a new list starts as a copy of the inherited rules.
            let rules =
                table.entry(key).or_insert_with(|| value(Array::from_iter(inherited.iter().map(|rule| &rule.text))));
            if inherited.iter().all(|known| known.text != *rule) {
                rules.as_array_mut().ok_or_else(cannot_edit)?.push(rule);
            }
        }
        LessonPatch::Budget { key, limit, .. } => {
            file.entry("budget")
                .or_insert_with(toml_edit::table)
                .as_table_like_mut()
                .ok_or_else(cannot_edit)?
                .insert(key, value(limit));
        }
        LessonPatch::Setup(line) => file["setup"] = value(line),
        LessonPatch::Check(line) => {
            let checks = file
                .entry("check")
                .or_insert(Item::ArrayOfTables(ArrayOfTables::new()))
                .as_array_of_tables_mut()
                .ok_or_else(cannot_edit)?;
            if checks.iter().all(|check| check.get("run").and_then(Item::as_str) != Some(line)) {
                checks.push(Table::from_iter([("run", line)]));
            }
        }
        LessonPatch::Instruction(_) => {}
    }
    Ok(())
}

/// Checks that the patched file is still valid, and then records the project's files as trusted.
fn validate_and_trust(paths: &Paths, project: &Path, patch: &LessonPatch) -> Result<()> {
    let mut library = DefinitionLibrary::open(paths, project);
    library.project_files.assume_trusted()?;
    if let LessonPatch::Allow { role, .. } | LessonPatch::Budget { role, .. } = patch {
        role::load(&library, role)?;
    } else if let Some(defaults) = library.project_files.trusted(DEFAULTS_FILE) {
        task::check_defaults(defaults, &library)?;
    }
    library.project_files.save_trust()
}
