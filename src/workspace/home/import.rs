//! Copies the user's own config for an agent into the sandbox's HOME, without the logins and keys that are stored with
//! it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::settings::{self, SettingsFile, SettingsFormat};
use super::{SandboxHome, context, host_file, named_files, relative_to_home};
use crate::domain::agent::AgentDefinition;
use crate::domain::agent::context::ContextDefinition;
use crate::domain::agent::template::TemplateValues;
use crate::domain::model::Secret;
use crate::domain::path::RelPath;
use crate::domain::task::Task;
use crate::domain::text;
use crate::policy::files::FilePolicy;
use crate::policy::secrets;
use crate::workspace::git::GitRepository;

const MAX_BYTES: u64 = 256 << 20;
const MAX_FILES: usize = 50_000;
/// How many skipped items are listed for the user.
const MAX_LISTED: usize = 100;

/// The extensions of files that dotfile managers symlink one by one. Such a symlink is followed at any depth.
const DOTFILE_EXTENSIONS: [&str; 5] = ["md", "sh", "py", "js", "toml"];

/// Imports the paths that the `bring` list of an agent's definition names.
pub struct ConfigImporter<'a> {
    pub home: &'a SandboxHome,
    pub agent: &'a AgentDefinition,
    pub context: &'a ContextDefinition,
    pub task: &'a Task,
    pub file_policy: &'a FilePolicy,
    /// The environment that the agent starts with.
    pub env: &'a BTreeMap<String, String>,
    pub values: &'a TemplateValues,
    /// The provider's API key. A file that contains it is not copied.
    pub key: Option<&'a Secret>,
}

/// A report of what was imported and what was not.
#[derive(Default)]
pub struct ImportedConfig {
    /// The entries of `bring` from which at least one file was copied, then the other files that the sandbox got.
    pub copied: Vec<String>,
    /// The files and settings that were not copied, each with the reason.
    pub skipped: Vec<String>,
    bytes: u64,
    files: usize,
    /// The absolute paths that a copied file mentions, each with the name of that file.
    pub(super) mentioned: BTreeMap<PathBuf, String>,
    /// The settings files that `bring` names, as they were copied.
    pub(super) settings: Vec<SettingsFile>,
}

/// A file or directory that is waiting to be copied.
struct ImportItem {
    host: PathBuf,
    /// The destination, relative to the sandbox's HOME.
    inside: RelPath,
    /// The canonical paths of the directories that contain this item, starting from the one that `bring` names.
    ancestors: Vec<PathBuf>,
}

impl ConfigImporter<'_> {
    /// Copies the config. Nothing here is fatal: whatever cannot be copied is listed in the report.
    pub fn import(&self) -> ImportedConfig {
        let mut report = ImportedConfig::default();
        let on_host = |path: &str| self.agent.host_path(path, &self.task.submitter, &self.task.resolved_agent.host_env);
        let secret_files = host_file::secret_files(&self.task.resolved_agent, &self.task.submitter);
        let named: Vec<String> =
            self.agent.bring.iter().flat_map(|pattern| expand_pattern(pattern, &on_host(pattern))).collect();
        for path in &named {
            let files_before = report.files;
            let mut pending =
                vec![ImportItem { host: on_host(path), inside: relative_to_home(path), ancestors: Vec::new() }];
            while let Some(item) = pending.pop() {
                match self.import_item(&item, &secret_files, &mut report) {
                    Ok(children) => pending.extend(children),
                    Err(reason) => report.skipped.push(format!("~/{} ({reason})", item.inside)),
                }
            }
            if report.files > files_before {
                report.copied.push(path.clone());
            }
        }
        // The list of skipped items starts with those that the user can do something about.
        let missing = context::complete(self, &mut report);
        report.skipped.splice(..0, missing);
        let imported = [named, report.copied.clone()].concat();
        // The list ends with everything else in the agent's own directories.
        let rest =
            self.agent.home.iter().map(|home| format!("{home}/*")).flat_map(|all| expand_pattern(&all, &on_host(&all)));
        for path in rest.filter(|path| !imported.iter().any(|imported| Path::new(imported).starts_with(path))) {
            let is_login = on_host(&path).canonicalize().is_ok_and(|real| secret_files.contains(&real))
                || secrets::is_secret_file(&relative_to_home(&path).name().to_string_lossy());
            report.skipped.push(format!("{path} ({})", if is_login { "a credential" } else { "not in `bring`" }));
        }
        if let Some(more @ 1..) = report.skipped.len().checked_sub(MAX_LISTED) {
            report.skipped.splice(MAX_LISTED.., [format!("and {more} more")]);
        }
        report
    }

    /// Copies a file, or returns the contents of a directory. An error is the reason why the item is skipped.
    fn import_item(
        &self,
        item: &ImportItem,
        secret_files: &[PathBuf],
        report: &mut ImportedConfig,
    ) -> Result<Vec<ImportItem>, String> {
        let ImportItem { host, inside, ancestors } = item;
        let describe = |error: std::io::Error| error.kind().to_string();
        let real = host.canonicalize().map_err(describe)?;
        let metadata = host.metadata().map_err(describe)?;
        let is_secret = |path: &Path| secrets::is_secret_file(&path.file_name().unwrap_or_default().to_string_lossy());
        if metadata.is_file() && (secret_files.contains(&real) || is_secret(host) || is_secret(&real)) {
            return Err("a credential".into());
        }
        // A symlink in the top two levels is the user's own. A deeper one may have come with someone else's plugin, so
        // it must stay inside the imported directories.
        let is_dotfile_link = real.file_name() == host.file_name()
            && DOTFILE_EXTENSIONS.iter().any(|extension| real.extension() == Some(extension.as_ref()));
        let leads_outside =
            ancestors.len() > 1 && !ancestors.iter().any(|directory| real.starts_with(directory)) && !is_dotfile_link;
        if leads_outside
            || ancestors.contains(&real)
            || self.task.submitter.home().is_some_and(|home| home.starts_with(&real))
        {
            return Err("a link that leads elsewhere".into());
        }
        if metadata.is_dir() {
            let names = fs::read_dir(&real)
                .map_err(describe)?
                .flatten()
                .map(|entry| entry.file_name())
                .filter(|name| name != ".git");
            if report.files >= MAX_FILES {
                return Err("too much to copy".into());
            }
            let ancestors = [ancestors.clone(), vec![real.clone()]].concat();
            let child =
                |name| ImportItem { host: real.join(&name), inside: inside.join(name), ancestors: ancestors.clone() };
            return Ok(names.map(child).collect());
        }
        if !metadata.is_file() {
            return Err("not a file".into());
        }
        if report.bytes + metadata.len() > MAX_BYTES {
            return Err("too much to copy".into());
        }
        let name = inside.name().to_string_lossy();
        let mut content = fs::read(&real).map_err(describe)?;
        let holds_settings = (ancestors.is_empty() && !name.starts_with("package"))
            || name.contains("mcp.")
            || name.contains("extension.");
        let path = format!("~/{inside}");
        let mut sanitized = None;
        if holds_settings && let Some(format) = SettingsFormat::from_extension(&name) {
            let parsed = format.parse(&content).map_err(|why| format!("it cannot be read as settings: {why}"))?;
            let kept = self.sanitize_settings(&path, parsed, &mut report.skipped);
            // The file is rewritten even if nothing was removed, because a comment may hold an old key.
            content = format.serialize(&kept).map_err(|error| error.to_string())?.into();
            sanitized = Some(kept);
        }
        if self.key.is_some_and(|key| key.0.len() >= 8 && text::decode_lossy(&content).contains(&key.0)) {
            return Err("it holds the key".into());
        }
        self.home.write(inside, metadata.permissions().mode(), &content).map_err(describe)?;
        if ancestors.is_empty() {
            let submitter = &self.task.submitter;
            // In settings and scripts any word may be a path. In prose, only an `@path` import counts.
            let mentioned = match &sanitized {
                Some(settings) => named_files::in_setting(settings, submitter),
                None if host_file::is_markdown(host) => {
                    named_files::imports(&text::decode_lossy(&content), &submitter.expand(&path), submitter)
                }
                None => named_files::in_setting(&text::decode_lossy(&content).into(), submitter),
            };
            report.mentioned.extend(mentioned.into_iter().map(|mentioned| (mentioned, path.clone())));
            let is_in_project = real.starts_with(&self.task.project);
            report.settings.extend(sanitized.map(|settings| SettingsFile { name: path, settings, is_in_project }));
        }
        report.bytes += metadata.len();
        report.files += 1;
        Ok(Vec::new())
    }

    /// Returns the settings of the file `path` without their credentials and the keys that the agent's definition
    /// excludes. Adds each removal to `skipped`.
    fn sanitize_settings(&self, path: &str, mut kept: Value, skipped: &mut Vec<String>) -> Value {
        self.copy_repository_entry(&mut kept);
        if let Some(wanted) = self.agent.only.get(path) {
            kept = settings::keep_only(kept, &wanted.iter().map(|key| self.values.fill_keys(key)).collect::<Vec<_>>());
            skipped.push(format!("{path} (all but the keys that the definition names)"));
        }
        for key in self.agent.without.get(path).into_iter().flatten() {
            if settings::remove(&mut kept, &self.values.fill_keys(key)).is_some() {
                skipped.push(format!("{path}: {key} (the definition leaves it out)"));
            }
        }
        skipped.extend(secrets::scrub(&mut kept).iter().map(|key| format!("{path}: {key} (a credential)")));
        kept
    }

    /// Gives the project the entry of its repository, in a table of settings by repository. On the host, a linked
    /// worktree or a subdirectory uses the entry of the main working tree. In a sandbox the project stands alone.
    fn copy_repository_entry(&self, settings: &mut Value) {
        if let Some(key) = &self.context.repositories
            && let Some(table) = settings.get_mut(key).and_then(Value::as_object_mut)
            && let Some(entry) = self.other_main_work_tree().and_then(|main| table.get(main.to_str()?))
        {
            table.insert(self.task.project.to_string_lossy().into_owned(), entry.clone());
        }
    }

    /// Returns the main working tree of the project's repository, unless that is the project itself.
    pub(super) fn other_main_work_tree(&self) -> Option<PathBuf> {
        let Task { project, submitter, .. } = self.task;
        let repository = project.ancestors().find_map(|directory| GitRepository::open(directory, submitter))?;
        repository.main_work_tree().filter(|main| main != project).map(Path::to_owned)
    }
}

/// Returns the existing paths that match `pattern`, whose last component may have a `*`. `host` is the pattern's path
/// on the host.
fn expand_pattern(pattern: &str, host: &Path) -> Vec<String> {
    let (directory, name) = pattern.trim_end_matches('/').rsplit_once('/').unwrap_or_default();
    let Some((start, end)) = name.split_once('*') else {
        let exists = host.symlink_metadata().is_ok();
        return if exists { vec![format!("{directory}/{name}")] } else { Vec::new() };
    };
    let names = fs::read_dir(host.parent().unwrap_or(host)).into_iter().flatten().flatten();
    let names = names.filter_map(|entry| entry.file_name().into_string().ok());
    let mut found: Vec<_> = names
        .filter(|entry| entry.starts_with(start) && entry.ends_with(end) && entry != ".git")
        .map(|entry| format!("{directory}/{entry}"))
        .collect();
    found.sort();
    found
}
