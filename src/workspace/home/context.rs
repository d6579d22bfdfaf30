//! Follows the imported settings to what they refer to. It copies the scripts that they name, and lists whatever else
//! they need and the sandbox lacks.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::import::{ConfigImporter, ImportedConfig};
use super::instructions::ParentInstructions;
use super::settings::{self, SettingsFile, SettingsFormat};
use super::{host_file, missing, named_files, servers};
use crate::domain::path::RelPath;
use crate::domain::task::Task;
use crate::domain::text;

/// The directories outside HOME that every sandbox has, as the host's or as its own.
const SYSTEM_DIRECTORIES: [&str; 12] =
    ["/usr", "/etc", "/bin", "/sbin", "/lib", "/lib64", "/nix", "/gnu", "/opt", "/proc", "/sys", "/dev"];

/// Copies the scripts that the imported settings name, and adds them and the instruction files above the project to
/// `report.copied`. Returns what the sandbox still lacks.
pub(super) fn complete(importer: &ConfigImporter<'_>, report: &mut ImportedConfig) -> Vec<String> {
    let ConfigImporter { task, context, values, .. } = *importer;
    let mut files = std::mem::take(&mut report.settings);
    let mut lacking = Vec::new();
    // An agent that starts below the project's root may read its settings in either place.
    let in_own_directory = task
        .spec
        .working_directory()
        .into_iter()
        .flat_map(|dir| context.project_settings.iter().map(move |name| format!("{dir}/{name}")));
    for name in context.project_settings.iter().cloned().chain(in_own_directory) {
        match read_project_settings(importer, &name) {
            Ok(file) => files.extend(file),
            Err(why) => lacking.push(format!("{name} (what its MCP servers need is not known: {why})")),
        }
    }
    for (name, destination) in &context.repository_settings {
        match copy_server_switches(importer, name, destination) {
            Ok(file) => files.extend(file),
            Err(why) => lacking.push(format!("{name} of the main working tree (it may disable MCP servers: {why})")),
        }
    }
    let servers = servers::enabled(&files, context, values);

    // A settings file may set variables for the agent too.
    let mut env = importer.env.clone();
    let own_tables = files.iter().filter_map(|file| file.settings["env"].as_object());
    env.extend(own_tables.flatten().map(|(name, value)| (name.clone(), value.to_string())));
    let mut lines: Vec<_> =
        servers.iter().flat_map(|server| missing::for_server(task, context, server, &env)).collect();
    lines.extend(missing::envrc(task, &env));

    let mut commands: Vec<_> = servers.iter().map(|server| (server.file, server.settings)).collect();
    for file in &files {
        let found = context.scripts.iter().filter_map(|key| settings::get(&file.settings, &values.fill_keys(key)));
        commands.extend(found.map(|setting| (file, setting)));
    }
    let mut left_out = add_instructions(task, report);
    for (file, setting) in commands {
        for path in named_files::in_setting(setting, &task.submitter) {
            if !is_missing(importer, &path, &report.copied) {
                continue;
            }
            // A project must not be able to choose which of the user's files its sandbox gets.
            let copied = if file.is_in_project {
                Err("a project's settings bring nothing".into())
            } else {
                copy_script(importer, &path)
            };
            match copied {
                Ok(()) => report.copied.push(missing::display(task, &path)),
                Err(why) => drop(left_out.insert(path, format!("{} names it, but it is not copied: {why}", file.name))),
            }
        }
    }
    for (path, source) in &report.mentioned {
        if is_missing(importer, path, &report.copied) {
            left_out.entry(path.clone()).or_insert_with(|| format!("{source} names it"));
        }
    }
    left_out.retain(|path, _| !is_provided(importer, path, &report.copied));
    lines.extend(left_out.iter().map(|(path, reason)| missing::file(task, path, reason)));
    lines.extend(lacking);
    lines
}

/// Records the instruction files above the project, which the sandbox has mounted already, and the files that they
/// import. Returns the instruction files that are left out, each with the reason.
fn add_instructions(task: &Task, report: &mut ImportedConfig) -> BTreeMap<PathBuf, String> {
    let ParentInstructions { files, skipped } =
        ParentInstructions::read(&task.resolved_agent, &task.submitter, &task.project);
    for (path, content) in files {
        let name = missing::display(task, &path);
        let imports = named_files::imports(&text::decode_lossy(&content), &path, &task.submitter);
        report.mentioned.extend(imports.into_iter().map(|import| (import, name.clone())));
        report.copied.push(name);
    }
    skipped.into_iter().collect()
}

/// Reads one of the agent's settings files in the project. Returns `None` if the agent will not find it.
fn read_project_settings(importer: &ConfigImporter<'_>, name: &str) -> Result<Option<SettingsFile>, String> {
    let project = &importer.task.project;
    if !project.join(name).is_file() || importer.file_policy.hides(&RelPath::new(name), false, true) {
        return Ok(None);
    }
    read_settings(project, name).map(Some)
}

/// Merges the keys that disable MCP servers from the file `name` of the main working tree into `destination` in the
/// sandbox's HOME. Returns those keys, or `None` if there is no such file besides the project's own.
fn copy_server_switches(
    importer: &ConfigImporter<'_>,
    name: &str,
    destination: &str,
) -> Result<Option<SettingsFile>, String> {
    let Some(main) = importer.other_main_work_tree().filter(|main| main.join(name).is_file()) else { return Ok(None) };
    let file = read_settings(&main, name)?;
    let keys: Vec<_> = importer.context.server_switches.iter().map(|key| importer.values.fill_keys(key)).collect();
    let switches = settings::keep_only(file.settings, &keys);
    importer.home.configure(destination, &switches).map_err(|error| error.to_string())?;
    Ok(Some(SettingsFile { settings: switches, ..file }))
}

fn read_settings(work_tree: &Path, name: &str) -> Result<SettingsFile, String> {
    let format = SettingsFormat::from_extension(name).unwrap_or(SettingsFormat::Json);
    let settings = format.parse(&host_file::read_bounded(work_tree, &RelPath::new(name))?)?;
    Ok(SettingsFile { name: name.into(), settings, is_in_project: true })
}

/// Copies a script or a Markdown file to the same path in the sandbox's HOME. An error is the reason why it cannot be.
fn copy_script(importer: &ConfigImporter<'_>, path: &Path) -> Result<(), String> {
    let Task { submitter, project, resolved_agent, .. } = importer.task;
    let inside = submitter.home().and_then(|home| path.strip_prefix(home).ok()).ok_or("it is outside your HOME")?;
    let inside = RelPath::new(inside.as_os_str().as_encoded_bytes());
    let real = host_file::resolve(path, project)?;
    let content = host_file::read_text(&real, &host_file::secret_files(resolved_agent, submitter))?;
    if !named_files::is_script(path, &content) && !host_file::is_markdown(path) {
        return Err("it is not a script".into());
    }
    let mode = real.metadata().map_err(|error| error.kind().to_string())?.permissions().mode();
    importer.home.write_if_absent(&inside, mode, &content).map_err(|error| error.kind().to_string())
}

/// Returns whether `path` is a file of the host that the sandbox probably cannot see. A mounted toolchain directory may
/// make it visible after all.
fn is_missing(importer: &ConfigImporter<'_>, path: &Path, copied: &[String]) -> bool {
    path.is_file() && !is_provided(importer, path, copied)
}

/// Returns whether `path` is below something that the sandbox is known to have.
fn is_provided(importer: &ConfigImporter<'_>, path: &Path, copied: &[String]) -> bool {
    let Task { submitter, role, project, .. } = importer.task;
    let listed = copied.iter().chain(role.files.host.iter().map(|rule| &rule.text)).chain(&importer.agent.needs);
    let listed = listed.map(|listed| submitter.granted_path(listed, project));
    let on_path = std::env::split_paths(submitter.path()).filter(|directory| path.parent() == Some(directory));
    let is_in_home = submitter.home().is_some_and(|home| path.starts_with(home));
    listed.chain(on_path).chain([project.clone()]).any(|directory| path.starts_with(directory))
        || (!is_in_home && SYSTEM_DIRECTORIES.iter().any(|directory| path.starts_with(directory)))
}
