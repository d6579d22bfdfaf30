//! Decides which of the user's git settings are copied into a sandbox.
//!
//! Only the settings that decide what git does to files and history are copied. Any other setting may hold a
//! credential, or may name a hook, an editor or a signing key that only the host has.

use super::environment::without_credentials;
use super::mask::Masker;
use super::secrets::is_secret_name;

/// The settings that are copied, listed under their section. The names are in lower case, as `git config --list` prints
/// them. A setting is copied whatever its subsection is.
const ALLOWED: [(&str, &[&str]); 19] = [
    (
        "core",
        &[
            "filemode",
            "symlinks",
            "ignorecase",
            "autocrlf",
            "safecrlf",
            "eol",
            "checkroundtripencoding",
            "whitespace",
            "quotepath",
        ],
    ),
    ("attr", &["tree"]),
    ("filter", &["clean", "smudge", "process"]),
    ("lfs", &["url", "fetchinclude", "fetchexclude", "skipdownloaderrors"]),
    (
        "merge",
        &["driver", "name", "recursive", "default", "renormalize", "conflictstyle", "ff", "renames", "autostash"],
    ),
    ("diff", &["algorithm", "renames", "binary", "xfuncname", "wordregex"]),
    ("apply", &["whitespace", "ignorewhitespace"]),
    ("am", &["keepcr", "threeway"]),
    ("pull", &["rebase", "ff"]),
    ("rebase", &["autostash", "autosquash"]),
    ("checkout", &["defaultremote"]),
    ("init", &["defaultbranch"]),
    ("remote", &["url", "pushurl", "fetch", "promisor", "partialclonefilter"]),
    ("branch", &["remote", "merge", "rebase"]),
    ("submodule", &["url", "active", "recurse", "ignore"]),
    ("user", &["name", "email"]),
    ("index", &["sparse"]),
    ("sparse", &["expectfilesoutsideofpatterns"]),
    ("extensions", &["objectformat", "refstorage", "partialclone"]),
];

/// Settings that describe the layout of one repository. These are copied only under exactly these keys.
const REPOSITORY_LAYOUT: [&str; 3] = ["core.repositoryformatversion", "core.sparsecheckout", "core.sparsecheckoutcone"];

/// The settings whose value is a shell command.
const COMMANDS: [&str; 4] = ["clean", "smudge", "process", "driver"];

/// The parts of a git setting's key, such as `filter.lfs.clean`.
pub struct GitConfigKey<'a> {
    pub section: &'a str,
    pub subsection: Option<&'a str>,
    pub name: &'a str,
}

impl<'a> GitConfigKey<'a> {
    pub fn parse(key: &'a str) -> Option<Self> {
        let (heading, name) = key.rsplit_once('.')?;
        Some(match heading.split_once('.') {
            Some((section, subsection)) => Self { section, subsection: Some(subsection), name },
            None => Self { section: heading, subsection: None, name },
        })
    }
}

/// Returns the key and the value of a setting as a sandbox gets them, or `None` if the setting is not copied.
pub fn for_sandbox(key: &str, value: &str) -> Option<(String, String)> {
    let GitConfigKey { section, name, .. } = GitConfigKey::parse(key)?;
    let is_allowed = ALLOWED.iter().any(|(known, names)| *known == section && names.contains(&name));
    if !is_allowed && !REPOSITORY_LAYOUT.contains(&key) {
        return None;
    }
    let value = if !COMMANDS.contains(&name) {
        without_credentials(value)
    } else if holds_credential(value) {
        // The command is replaced with the program `false`, so that it fails in the sandbox and reveals nothing.
        "false".to_owned()
    } else {
        value.to_owned()
    };
    Some((without_credentials(key), value))
}

/// Returns whether a shell command seems to contain a credential: a flag such as `--password`, an assignment such as
/// `TOKEN=abc`, or text in a well-known token format.
fn holds_credential(command: &str) -> bool {
    let is_secret_word = |word: &str| {
        let word = word.trim_start_matches(['"', '\'']);
        match (word.strip_prefix('-'), word.split_once('=')) {
            (Some("k" | "K"), _) => true,
            (Some(flag), _) => {
                let flag = flag.trim_start_matches('-');
                ["pass", "secret", "token", "key"].iter().any(|start| flag.starts_with(start))
            }
            (None, Some((name, _))) => {
                name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') && is_secret_name(name)
            }
            (None, None) => false,
        }
    };
    command.split_whitespace().any(is_secret_word) || !Masker::default().find(command.as_bytes()).is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_harmless_settings_are_copied() {
        let value = |key, value| for_sandbox(key, value).map(|(_, value)| value);
        assert_eq!(
            value("remote.my.fork.url", "https://me:secret@example.test/a.git").unwrap(),
            "https://example.test/a.git"
        );
        for key in ["http.https://example.test/.extraheader", "credential.helper", "core.hookspath", "include.path"] {
            assert_eq!(value(key, "secret"), None, "{key}");
        }
        assert_eq!(value("filter.lfs.smudge", "git-lfs smudge -- %f").unwrap(), "git-lfs smudge -- %f");
        for command in ["openssl enc -d -pass pass:hunter2", "openssl enc -k hunter2", "VAULT_TOKEN=abc vault-filter"] {
            assert_eq!(value("filter.crypt.smudge", command).unwrap(), "false", "{command}");
        }
    }
}
