//! Writes git's config files for a sandbox.

use std::collections::BTreeMap;

use super::filter_log;
use crate::os::own_program::PROGRAM;
use crate::policy::git_settings::GitConfigKey;

/// The settings that every repository in a sandbox gets. A copied file has a new inode and ctime, so git is told to
/// ignore those, or it would hash every file again. The index stays in one file, so that checkrein can read it
/// afterwards.
const SANDBOX_SETTINGS: &str = "[core]\nbare = false\nlogAllRefUpdates = true\ncheckStat = minimal\ntrustctime = false\n\
                                splitIndex = false\n[gc]\nauto = 0\n[maintenance]\nauto = false\n";

/// Splits one entry of `git config -z --list` into its key and its value. A key with no value means true.
pub fn split_entry(entry: &str) -> (&str, &str) {
    entry.split_once('\n').unwrap_or((entry, "true"))
}

/// Returns `settings` as the text of a config file.
pub fn render(settings: &[(String, String)]) -> String {
    let mut text = String::new();
    for (key, value) in settings {
        let Some(GitConfigKey { section, subsection, name }) = GitConfigKey::parse(key) else { continue };
        let subsection = subsection.map(|subsection| format!(" {}", quoted(subsection))).unwrap_or_default();
        text += &format!("[{section}{subsection}]\n{name} = {}\n", quoted(value));
    }
    text
}

/// Returns the `.git/config` of a repository inside a sandbox. `global` holds the settings in the sandbox's HOME.
///
/// Every clean and smudge filter runs through checkrein's own wrapper. A filter that fails would otherwise stop a
/// checkout after git has deleted the file, and nothing would show that a filter had written something wrong.
pub(super) fn repository_config(global: &[(String, String)], local: &[(String, String)]) -> String {
    let mut filters: BTreeMap<&str, &str> = BTreeMap::new();
    for (key, value) in global.iter().chain(local) {
        if let Some(GitConfigKey { section: "filter", subsection: Some(filter), name }) = GitConfigKey::parse(key) {
            let process = filters.entry(filter).or_default();
            if name == "process" {
                *process = value;
            }
        }
    }
    let mut settings = local.to_vec();
    for (filter, process) in filters {
        let wrapper = format!("{PROGRAM} {} {}", filter_log::WRAPPER_ARGUMENT, shell_words::quote(filter));
        let overrides = [(filter_log::WRAPPED_PROCESS, process), ("process", &wrapper), ("required", "false")];
        settings.extend(overrides.map(|(name, value)| (format!("filter.{filter}.{name}"), value.to_owned())));
    }
    render(&settings) + SANDBOX_SETTINGS
}

/// Returns `config`, which [`repository_config`] wrote, without the setting that makes git keep its refs in a reftable.
pub fn with_plain_refs(config: &str) -> String {
    config.split_inclusive('\n').filter(|line| !line.starts_with("refstorage = ")).collect()
}

/// Returns `value` quoted and escaped for a git config file.
pub fn quoted(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}
