//! Copying the developer's own set-up for an agent into its HOME, without the logins and keys that lie among it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::settings::{self, Format};
use super::{Home, below_home};
use crate::domain::agent::AgentDefinition;
use crate::domain::agent::template::TemplateValues;
use crate::domain::model::Secret;
use crate::domain::path::RelPath;
use crate::domain::task::Task;
use crate::policy::secrets;

const MOST_BYTES: u64 = 256 << 20;
const MOST_FILES: usize = 50_000;
const MOST_LISTED: usize = 100;

/// Dotfile managers link such files one by one.
const LINKED_SINGLY: [&str; 5] = ["md", "sh", "py", "js", "toml"];

pub struct ConfigImporter<'a> {
    pub home: &'a Home,
    pub agent: &'a AgentDefinition,
    pub task: &'a Task,
    pub values: &'a TemplateValues,
    pub key: Option<&'a Secret>,
}

#[derive(Default)]
pub struct ImportedConfig {
    pub brought: Vec<String>,
    /// Each with the reason.
    pub left_behind: Vec<String>,
    bytes: u64,
    files: usize,
    /// Paths in HOME that a brought file names, each with that file.
    mentioned: BTreeMap<PathBuf, String>,
}

/// One file or directory on its way.
struct Item {
    host: PathBuf,
    inside: RelPath,
    /// The real paths of the directories that it is in, from the one that `bring` names.
    within: Vec<PathBuf>,
}

impl ConfigImporter<'_> {
    pub fn bring(&self) -> ImportedConfig {
        let (mut account, on_host) = (ImportedConfig::default(), |path: &str| {
            self.agent.on_host(path, &self.task.submitter, &self.task.resolved_agent.host_env)
        });
        let secret_files: Vec<_> = self
            .task
            .resolved_agent
            .secret_files(&self.task.submitter)
            .iter()
            .filter_map(|it| it.canonicalize().ok())
            .collect();
        let named: Vec<String> =
            self.agent.bring.iter().flat_map(|pattern| matches(pattern, &on_host(pattern))).collect();
        for path in &named {
            let (mut pending, before) =
                (vec![Item { host: on_host(path), inside: below_home(path), within: Vec::new() }], account.files);
            while let Some(item) = pending.pop() {
                match self.take(&item, &secret_files, &mut account) {
                    Ok(more) => pending.extend(more),
                    Err(why) => account.left_behind.push(format!("~/{} ({why})", item.inside)),
                }
            }
            account.brought.extend((account.files > before).then(|| path.clone()));
        }
        let missing = account.mentioned.iter().filter(|(path, _)| self.is_out_of_sight(path, &named));
        let missing =
            missing.map(|(path, by)| format!("{} ({by} names it; a role's files.host can show it)", path.display()));
        account.left_behind.splice(..0, missing.collect::<Vec<_>>());
        let rest = self.agent.home.iter().map(|home| format!("{home}/*")).flat_map(|all| matches(&all, &on_host(&all)));
        for path in rest.filter(|path| !named.iter().any(|it| Path::new(it).starts_with(path))) {
            let is_login = on_host(&path).canonicalize().is_ok_and(|real| secret_files.contains(&real))
                || secrets::is_secret_file(&below_home(&path).name().to_string_lossy());
            account.left_behind.push(format!("{path} ({})", if is_login { "a credential" } else { "not in `bring`" }));
        }
        if let Some(more @ 1..) = account.left_behind.len().checked_sub(MOST_LISTED) {
            account.left_behind.splice(MOST_LISTED.., [format!("and {more} more")]);
        }
        account
    }

    /// Gives what is in a directory. An error is why the item stays behind.
    fn take(&self, item: &Item, secret_files: &[PathBuf], account: &mut ImportedConfig) -> Result<Vec<Item>, String> {
        let Item { host, inside, within } = item;
        let words = |error: std::io::Error| error.kind().to_string();
        let (real, about) = (host.canonicalize().map_err(words)?, host.metadata().map_err(words)?);
        let is_secret = |path: &Path| secrets::is_secret_file(&path.file_name().unwrap_or_default().to_string_lossy());
        if about.is_file() && (secret_files.contains(&real) || is_secret(host) || is_secret(&real)) {
            return Err("a credential".into());
        }
        // Near the top a link is the developer's. Further down it may have come with a stranger's plugin.
        let is_linked_singly = real.file_name() == host.file_name()
            && LINKED_SINGLY.iter().any(|it| real.extension() == Some(it.as_ref()));
        let strays =
            within.len() > 1 && !within.iter().any(|directory| real.starts_with(directory)) && !is_linked_singly;
        if strays || within.contains(&real) || self.task.submitter.home().is_some_and(|home| home.starts_with(&real)) {
            return Err("a link that leads elsewhere".into());
        }
        if about.is_dir() {
            let names = fs::read_dir(&real)
                .map_err(words)?
                .flatten()
                .map(|entry| entry.file_name())
                .filter(|name| name != ".git");
            let within = [within.clone(), vec![real.clone()]].concat();
            let item = |name| Item { host: real.join(&name), inside: inside.join(name), within: within.clone() };
            return if account.files < MOST_FILES {
                Ok(names.map(item).collect())
            } else {
                Err("too much to copy".into())
            };
        }
        if !about.is_file() || account.bytes + about.len() > MOST_BYTES {
            return Err(if about.is_file() { "too much to copy" } else { "not a file" }.into());
        }
        let (name, mut content) = (inside.name().to_string_lossy(), fs::read(&real).map_err(words)?);
        let holds_settings =
            (within.is_empty() && !name.starts_with("package")) || name.contains("mcp.") || name.contains("extension.");
        if let Some(format) = Format::of(&name).filter(|_| holds_settings) {
            content = self.prune(&format!("~/{inside}"), format, &content, &mut account.left_behind)?;
        }
        if self.key.is_some_and(|key| key.0.len() >= 8 && String::from_utf8_lossy(&content).contains(&key.0)) {
            return Err("it holds the key".into());
        }
        if within.is_empty() {
            let text = String::from_utf8_lossy(&content);
            // In prose, only an import.
            let words = text.split(|c: char| c.is_whitespace() || "\"'`,=\\".contains(c)).filter_map(|word| {
                if holds_settings && !name.ends_with(".md") { Some(word) } else { word.strip_prefix('@') }
            });
            let paths = words
                .map(|word| self.task.submitter.expand(&word.replace("$HOME/", "~/")))
                .filter(|path| path.is_absolute());
            account.mentioned.extend(paths.map(|path| (path, format!("~/{inside}"))));
        }
        self.home.write(inside, about.permissions().mode(), &content).map_err(words)?;
        (account.bytes, account.files) = (account.bytes + about.len(), account.files + 1);
        Ok(Vec::new())
    }

    /// As far as can be told here: a toolchain's directory may show it after all.
    fn is_out_of_sight(&self, path: &Path, brought: &[String]) -> bool {
        let Task { submitter, role, project, .. } = self.task;
        let listed = brought
            .iter()
            .chain(role.files.host.iter().map(|rule| &rule.text))
            .chain(&self.agent.needs)
            .map(|it| submitter.expand(it));
        let mut shown = listed.chain(std::env::split_paths(submitter.path())).chain([project.clone()]);
        submitter.home().is_some_and(|home| path.starts_with(home))
            && path.is_file()
            && !shown.any(|directory| path.starts_with(directory))
    }

    fn prune(
        &self,
        path: &str,
        format: Format,
        content: &[u8],
        left_behind: &mut Vec<String>,
    ) -> Result<Vec<u8>, String> {
        let whole = format.parse(&String::from_utf8_lossy(content)).ok_or("it cannot be read as settings")?;
        let keys = |dotted: &String| dotted.split('.').filter_map(|key| self.values.text(key)).collect::<Vec<_>>();
        let mut kept = whole.clone();
        if let Some(wanted) = self.agent.only.get(path) {
            kept = settings::only(kept, &wanted.iter().map(keys).collect::<Vec<_>>());
            left_behind.push(format!("{path} (all but the keys that the definition names)"));
        }
        let unwanted = self
            .agent
            .without
            .get(path)
            .into_iter()
            .flatten()
            .filter(|it| settings::remove(&mut kept, &keys(it)).is_some());
        left_behind.extend(unwanted.map(|key| format!("{path}: {key} (the definition leaves it out)")));
        left_behind.extend(secrets::scrub(&mut kept).iter().map(|key| format!("{path}: {key} (a credential)")));
        // Written anew even if nothing went, since a comment may hold an old key.
        if kept.is_null() {
            Ok(Vec::new())
        } else {
            format.print(&kept).map(Into::into).map_err(|error| error.to_string())
        }
    }
}

/// The paths that exist for `pattern`, whose last part may have a `*`. `host` is where the pattern is on the host.
fn matches(pattern: &str, host: &Path) -> Vec<String> {
    let (directory, name) = pattern.trim_end_matches('/').rsplit_once('/').unwrap_or_default();
    let Some((start, end)) = name.split_once('*') else {
        return host.symlink_metadata().map(|_| format!("{directory}/{name}")).into_iter().collect();
    };
    let names = fs::read_dir(host.parent().unwrap_or(host)).into_iter().flatten().flatten();
    let names = names.filter_map(|entry| entry.file_name().into_string().ok());
    let mut found: Vec<_> = names
        .filter(|it| it.starts_with(start) && it.ends_with(end) && it != ".git")
        .map(|it| format!("{directory}/{it}"))
        .collect();
    found.sort();
    found
}
