//! Making a lesson's patch in the project's own files.

use std::fs;
use std::path::Path;

use toml_edit::{Array, ArrayOfTables, DocumentMut, Item, Table, value};

use super::file::source::{self, Source};
use super::library::Library;
use super::paths::Paths;
use super::trust::DEFAULTS;
use super::{role, task};
use crate::domain::lesson::{LessonPatch, RuleList};
use crate::error::{Error, ErrorContext, Result};

/// To make it a second time changes nothing. A role is altered for this project alone.
pub fn make(paths: &Paths, project: &Path, patch: &LessonPatch) -> Result<()> {
    let (library, path) = (Library::open(paths, project), project.join(patch.file()));
    let leaves = |step: &Path| step.is_symlink() && !step.canonicalize().is_ok_and(|real| real.starts_with(project));
    if let Some(link) = path.ancestors().take_while(|step| *step != project).find(|step| leaves(step)) {
        return Err(
            Error::refused(format!("{} is a link out of the project", link.display())).hint("make the patch by hand")
        );
    }
    let before = match fs::read_to_string(&path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => None,
        read => Some(read.cannot(format_args!("read {}", path.display()))?),
    };
    let write = |text: &str| {
        fs::create_dir_all(path.parent().unwrap_or(project))
            .and_then(|()| source::replace(&path, text))
            .cannot(format_args!("write {}", path.display()))
    };
    if let LessonPatch::Instruction(line) = patch {
        return write(&with_line(before.as_deref().unwrap_or_default(), line));
    }

    // The files are about to be trusted anew, which must not let in what the developer has not seen.
    if let Some(warning) = library.project_files.warning() {
        return Err(Error::refused(warning));
    }
    let mut file: DocumentMut =
        Source::new("", before.as_deref().unwrap_or_default()).text().parse().cannot("read the file")?;
    edit(&mut file, patch, &library, before.is_none())?;
    write(&file.to_string())?;
    trust(paths, project, patch).inspect_err(|_| {
        // If the file cannot be put back, it differs from what was trusted, and the next command says so.
        let _ = before.as_ref().map_or_else(|| fs::remove_file(&path), |text| source::replace(&path, text));
    })
}

fn with_line(text: &str, line: &str) -> String {
    let end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    match text.lines().last() {
        _ if text.contains(line) => text.into(),
        None => format!("- {line}{end}"),
        Some(last) => format!("{}{end}{}- {line}{end}", text.trim_end(), if last.starts_with("- ") { "" } else { end }),
    }
}

fn edit(file: &mut DocumentMut, patch: &LessonPatch, library: &Library, is_new: bool) -> Result<()> {
    let odd = || {
        Error::refused(format!("{} is laid out in a way that checkrein cannot edit", patch.file()))
            .hint("make the patch by hand")
    };
    if let (LessonPatch::Allow { role, .. } | LessonPatch::Budget { role, .. }, true) = (patch, is_new) {
        file["extends"] = value(role);
    }
    match patch {
        LessonPatch::Allow { role, list, rule } => {
            let (role, (table, key)) = (role::load(library, role)?, list.name().split_once('.').unwrap_or_default());
            let inherited = match list {
                RuleList::Write => role.files.write,
                RuleList::Commands => role.commands.allow,
                RuleList::Hosts => role.network.allow,
            };
            let table = file.entry(table).or_insert_with(toml_edit::table).as_table_like_mut().ok_or_else(odd)?;
            let rules =
                table.entry(key).or_insert_with(|| value(Array::from_iter(inherited.iter().map(|it| &it.text))));
            if inherited.iter().all(|known| known.text != *rule) {
                rules.as_array_mut().ok_or_else(odd)?.push(rule);
            }
        }
        LessonPatch::Budget { key, limit, .. } => {
            file.entry("budget")
                .or_insert_with(toml_edit::table)
                .as_table_like_mut()
                .ok_or_else(odd)?
                .insert(key, value(limit));
        }
        LessonPatch::Setup(line) => file["setup"] = value(line),
        LessonPatch::Check(line) => {
            let checks = file
                .entry("check")
                .or_insert(Item::ArrayOfTables(ArrayOfTables::new()))
                .as_array_of_tables_mut()
                .ok_or_else(odd)?;
            if checks.iter().all(|check| check.get("run").and_then(Item::as_str) != Some(line)) {
                checks.push(Table::from_iter([("run", line)]));
            }
        }
        LessonPatch::Instruction(_) => {}
    }
    Ok(())
}

fn trust(paths: &Paths, project: &Path, patch: &LessonPatch) -> Result<()> {
    let mut library = Library::open(paths, project);
    library.project_files.assume_trusted()?;
    match patch {
        LessonPatch::Allow { role, .. } | LessonPatch::Budget { role, .. } => role::load(&library, role).map(drop)?,
        _ => library.project_files.trusted(DEFAULTS).map_or(Ok(()), |source| task::check_defaults(source, &library))?,
    }
    library.project_files.pin()
}
