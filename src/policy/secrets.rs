//! Telling a credential, by its name or its shape, in the developer's set-up for an agent.

use serde_json::Value;

use super::environment::without_credentials;

const LAST_WORDS: [&str; 13] = [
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

const TOKEN_STARTS: [&str; 11] =
    ["sk-", "sk_live_", "ghp_", "gho_", "ghu_", "github_pat_", "glpat-", "xoxb-", "xoxp-", "AIza", "AKIA"];

pub fn is_secret_file(name: &str) -> bool {
    let name = name.to_lowercase();
    let (stem, extension) = name.trim_start_matches('.').rsplit_once('.').unwrap_or((name.trim_start_matches('.'), ""));
    let is_data = matches!(extension, "" | "json" | "toml" | "yaml" | "yml" | "txt");
    (name.starts_with(".env") && !matches!(extension, "example" | "sample" | "template"))
        || matches!(extension, "pem" | "key" | "p12" | "pfx" | "env")
        || matches!(&*name, "id_rsa" | "id_ecdsa" | "id_ed25519" | ".netrc" | ".npmrc")
        || (is_data
            && (is_secret_name(stem)
                || ["creds", "accounts", "secrets", "oauth-tokens"].iter().any(|it| stem.ends_with(it))))
}

/// Takes each credential out of `settings`, and gives where they stood.
pub fn scrub(settings: &mut Value) -> Vec<String> {
    let mut taken = Vec::new();
    match settings {
        Value::Object(table) => table.retain(|name, value| {
            let is_named = is_secret_name(name) && (value.is_array() || value.as_str().is_some_and(is_literal));
            let is_secret = is_named || value.as_str().is_some_and(holds_secret);
            match is_secret {
                true => taken.push(name.clone()),
                false => taken.extend(scrub(value).iter().map(|inner| format!("{name}.{inner}"))),
            }
            !is_secret
        }),
        // An argument is emptied and not removed, so that the others keep their meaning.
        Value::Array(items) => {
            let mut follows_flag = false;
            for (place, item) in items.iter_mut().enumerate() {
                let word = item.as_str().unwrap_or_default();
                let is_secret = holds_secret(word) || (follows_flag && is_literal(word));
                follows_flag = word.starts_with('-') && is_secret_name(word);
                if is_secret {
                    *item = "".into();
                    taken.push(place.to_string());
                }
                taken.extend(scrub(item).iter().map(|inner| format!("{place}.{inner}")));
            }
        }
        _ => {}
    }
    taken
}

/// `GITHUB_TOKEN`, `apiKey` and `--api-key`, but not `max_tokens` or `hotkey`.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.rsplit(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or(name);
    let hump = name.char_indices().zip(name.chars().skip(1)).filter(|((_, a), b)| a.is_lowercase() && b.is_uppercase());
    let last = hump.last().map_or(name, |((at, _), _)| &name[at + 1..]).to_lowercase();
    LAST_WORDS.contains(&&*last) || last.ends_with("password") || last.ends_with("token")
}

/// Anything but a pointer to where the value is kept.
fn is_literal(text: &str) -> bool {
    !text.is_empty()
        && !text.starts_with(['$', '-'])
        && !["${", "{env:", "{file:"].iter().any(|mark| text.contains(mark))
}

fn holds_secret(text: &str) -> bool {
    let mut words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c));
    let is_assigned =
        |part: &str| part.split_once('=').is_some_and(|(name, value)| is_secret_name(name) && is_literal(value));
    words.any(|word| word.len() >= 20 && TOKEN_STARTS.iter().any(|start| word.starts_with(start)))
        || text
            .split_once("Bearer ")
            .is_some_and(|(_, rest)| rest.len() >= 8 && is_literal(rest) && !rest.contains(' '))
        || text.split([' ', '?', '&']).any(|part| is_assigned(part) || without_credentials(part) != part)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn credentials_go_and_their_neighbours_stay() {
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
    fn a_file_about_secrets_is_not_one() {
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
