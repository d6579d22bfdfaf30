//! Recognises credentials by their names and their shapes, so that they can be left out when the user's own
//! configuration for an agent is copied into a sandbox.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::environment::without_credentials;

/// A setting whose name ends in one of these words is taken to hold a credential.
const SECRET_NAME_ENDINGS: [&str; 13] = [
    "key",
    "keys",
    "apikey",
    "token",
    "secret",
    "password",
    "passwd",
    "pass",
    "pat",
    "credentials",
    "auth",
    "authorization",
    "cookie",
];

/// The prefixes of well-known kinds of API token.
const TOKEN_PREFIXES: [&str; 11] =
    ["sk-", "sk_live_", "ghp_", "gho_", "ghu_", "github_pat_", "glpat-", "xoxb-", "xoxp-", "AIza", "AKIA"];

/// Matches a name with a literal value of some length: quoted as in any language, or bare as in a shell.
static ASSIGNMENT: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let quoted = r#"([\w-]+)["']?\]?\s*[=:]\s*["']([^\s"'$`<{]{8,})["']"#;
    let bare = r#"(?:^|\s)([A-Z][A-Z0-9_]*|--[\w-]+)=([^\s"'$`<{(\[]{6,})(?:\s|$)"#;
    Regex::new(&format!("{quoted}|{bare}")).ok()
});

/// Returns whether a script or a text gives a literal value to a name that suggests a credential.
pub fn assigns_secret(text: &str) -> bool {
    let mut assignments =
        ASSIGNMENT.iter().flat_map(|pattern| text.lines().flat_map(|line| pattern.captures_iter(line)));
    // This is how curl and similar programs take a login.
    let has_login = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        words.windows(2).any(|pair| {
            let password = pair[1].trim_matches(['"', '\'']).split_once(':').map(|(_, password)| password);
            line.contains("curl ") && matches!(pair[0], "-u" | "--user") && password.is_some_and(is_literal)
        })
    };
    text.lines().any(has_login)
        || assignments.any(|assignment| {
            let (_, [name, value]) = assignment.extract();
            // In code, a plain `key` is nearly always the key of a table.
            is_secret_name(name) && !matches!(name, "key" | "keys") && !value.starts_with(['/', '~'])
        })
}

/// Returns whether a file's name suggests that the file holds credentials.
pub fn is_secret_file(name: &str) -> bool {
    let name = name.to_lowercase();
    let undotted = name.trim_start_matches('.');
    let (stem, extension) = undotted.rsplit_once('.').unwrap_or((undotted, ""));
    let is_data = matches!(extension, "" | "json" | "toml" | "yaml" | "yml" | "txt");
    (name.starts_with(".env") && !matches!(extension, "example" | "sample" | "template"))
        || matches!(extension, "pem" | "key" | "p12" | "pfx" | "env")
        || matches!(&*name, "id_rsa" | "id_ecdsa" | "id_ed25519" | ".netrc" | ".npmrc")
        || (is_data
            && (is_secret_name(stem)
                || ["creds", "accounts", "secrets", "oauth-tokens"].iter().any(|ending| stem.ends_with(ending))))
}

/// Returns whether `path` is named like a credential, or is one of the places in `home` that hold those.
pub fn is_secret_path(path: &Path, home: &Path) -> bool {
    const DIRECTORIES: [&str; 10] = [
        ".ssh",
        ".gnupg",
        ".aws",
        ".azure",
        ".kube",
        ".docker",
        ".config",
        ".password-store",
        ".local/share/keyrings",
        ".git-credentials",
    ];
    // These agents save a login or an API key in a file with an ordinary name.
    const FILES: [&str; 4] =
        [".copilot/config.json", ".copilot/providers.json", ".pi/agent/models.json", ".qwen/settings.json"];
    DIRECTORIES.iter().chain(&FILES).any(|secret| path.starts_with(home.join(secret)))
        || is_secret_file(&path.file_name().unwrap_or_default().to_string_lossy())
}

/// Removes every credential from `settings`, and returns the dotted path of each, such as `env.GITHUB_TOKEN`.
pub fn scrub(settings: &mut Value) -> Vec<String> {
    let mut removed = Vec::new();
    match settings {
        Value::Object(table) => table.retain(|name, value| {
            let has_secret_name = is_secret_name(name) && (value.is_array() || value.as_str().is_some_and(is_literal));
            let is_secret = has_secret_name || value.as_str().is_some_and(holds_secret);
            if is_secret {
                removed.push(name.clone());
            } else {
                removed.extend(scrub(value).iter().map(|inner| format!("{name}.{inner}")));
            }
            !is_secret
        }),
        // An array is usually a command line. A secret in it is blanked, so that the other arguments keep their
        // positions.
        Value::Array(items) => {
            let mut follows_secret_flag = false;
            for (index, item) in items.iter_mut().enumerate() {
                let word = item.as_str().unwrap_or_default();
                let is_secret = holds_secret(word) || (follows_secret_flag && is_literal(word));
                follows_secret_flag = word.starts_with('-') && is_secret_name(word);
                if is_secret {
                    *item = "".into();
                    removed.push(index.to_string());
                }
                removed.extend(scrub(item).iter().map(|inner| format!("{index}.{inner}")));
            }
        }
        _ => {}
    }
    removed
}

/// Returns whether the last word of a name suggests a credential. `GITHUB_TOKEN`, `apiKey` and `--api-key` do, but
/// `max_tokens` and `hotkey` do not.
pub fn is_secret_name(name: &str) -> bool {
    let last_part = name.rsplit(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or(name);
    // In camel case, a word starts where an upper-case letter follows a lower-case letter.
    let is_word_boundary = |pair: &[u8]| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase();
    let word_start = last_part.as_bytes().windows(2).rposition(is_word_boundary).map_or(0, |index| index + 1);
    let last_word = last_part[word_start..].to_lowercase();
    SECRET_NAME_ENDINGS.contains(&last_word.as_str()) || last_word.ends_with("password") || last_word.ends_with("token")
}

/// Returns whether `text` is an actual value. An empty string, a flag, and a reference such as `${TOKEN}` are not.
fn is_literal(text: &str) -> bool {
    !text.is_empty()
        && !text.starts_with(['$', '-'])
        && !["${", "{env:", "{file:"].iter().any(|mark| text.contains(mark))
}

/// Returns whether `text` contains a well-known token, a bearer token, an assignment to a secret name, or a URL with a
/// login.
pub fn holds_secret(text: &str) -> bool {
    let mut words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c));
    let has_known_token =
        words.any(|word| word.len() >= 20 && TOKEN_PREFIXES.iter().any(|prefix| word.starts_with(prefix)));
    let has_bearer_token = text
        .split_once("Bearer ")
        .is_some_and(|(_, token)| token.len() >= 8 && is_literal(token) && !token.contains(' '));
    let assigns_secret =
        |part: &str| part.split_once('=').is_some_and(|(name, value)| is_secret_name(name) && is_literal(value));
    let has_login = |part: &str| without_credentials(part) != part;
    has_known_token
        || has_bearer_token
        || text.split([' ', '?', '&']).any(|part| assigns_secret(part) || has_login(part))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn credentials_are_removed_and_other_settings_are_kept() {
        let mut settings = json!({
            "max_tokens": "9", "hotkey": "F1", "primaryApiKey": "x",
            "env": { "GITHUB_TOKEN": "x", "OTHER_TOKEN": "${OTHER}", "DB": "postgres://me:x@db/shop", "MODE": "fast" },
            "args": ["serve", "--api-key", "x", "--token=x", "--port", "1", "ghp_0123456789abcdefghij"],
            "url": "https://example.test/mcp?api_key=x",
        });
        assert_eq!(scrub(&mut settings).len(), 7);
        assert_eq!(
            settings,
            json!({
                "max_tokens": "9", "hotkey": "F1", "env": { "OTHER_TOKEN": "${OTHER}", "MODE": "fast" },
                "args": ["serve", "--api-key", "", "", "--port", "1", ""],
            })
        );
    }

    #[test]
    fn a_literal_credential_in_a_script_is_told_apart_from_code_that_reads_one() {
        for line in [
            "export API_TOKEN=made-up-1234",
            "curl -u me:made-up own.test",
            "password = 'made-up-1234'",
            "{\"apiKey\": \"made-up-1234\"}",
        ] {
            assert!(assigns_secret(line), "{line}");
        }
        for line in [
            "TOKEN=$(pass show shop)",
            "token = os.environ['SHOP_TOKEN']",
            "sorted(rows, key=itemgetter(1))",
            "key = 'tool_input'",
            "SSH_KEY=~/.ssh/id_ed25519",
            "API_KEY=\"${API_KEY:-}\"",
        ] {
            assert!(!assigns_secret(line), "{line}");
        }
    }

    #[test]
    fn a_login_under_an_ordinary_name_is_known_by_its_place() {
        let is_secret = |path: &str| is_secret_path(&Path::new("/home/me").join(path), Path::new("/home/me"));
        assert!(is_secret(".copilot/config.json") && is_secret(".pi/agent/models.json"));
        assert!(!is_secret(".copilot/settings.json") && !is_secret("code/config.json"));
    }

    #[test]
    fn credential_files_are_told_apart_from_files_with_similar_names() {
        assert!(
            [".credentials.json", "auth.json", "oauth_creds.json", ".env.local", "a.pem", "token"].map(is_secret_file)
                == [true; 6]
        );
        assert!(
            ["auth.md", "token.py", ".env.example", "keybindings.json", "settings.json"].map(is_secret_file)
                == [false; 5]
        );
    }
}
