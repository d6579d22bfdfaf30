//! Decides which environment variables of the shell that added a task are passed into its sandbox.

/// Variables that name CA certificates, such as those of a company's proxy. A sandbox also gets read-only access to
/// those files.
pub const CERTIFICATES: [&str; 8] = [
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
];

/// Other variables that every sandbox gets.
const BASIC: [&str; 6] = ["PATH", "HOME", "USER", "LANG", "LANGUAGE", "TZ"];

const LOCALE: [&str; 7] = ["LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC", "LC_TIME"];

/// Returns whether every sandbox gets the variable `name`, whatever its role and the toolchains say.
pub fn is_basic(name: &str) -> bool {
    BASIC.iter().chain(&LOCALE).chain(&CERTIFICATES).any(|allowed| *allowed == name)
}

/// Returns whether a variable that a task has is still passed in when its role's `env` changes from `old` to `new`.
pub fn survives_role_change(name: &String, old: &[String], new: &[String]) -> bool {
    is_basic(name) || !old.contains(name) || new.contains(name)
}

/// Returns `url` without its user name and password. An SSH URL keeps a bare user name, which is not a credential there
/// as it can be in HTTP.
pub fn without_credentials(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.to_owned() };
    let authority = rest.split('/').next().unwrap_or(rest);
    match authority.rsplit_once('@') {
        Some((user, _)) if !scheme.contains("ssh") || user.contains(':') => {
            format!("{scheme}://{}", &rest[user.len() + 1..])
        }
        _ => url.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_removed_from_a_url() {
        assert_eq!(without_credentials("https://me:p@ss@example.test/a@b"), "https://example.test/a@b");
        assert_eq!(without_credentials("https://token@example.test"), "https://example.test");
        assert_eq!(without_credentials("ssh://git@example.test/x"), "ssh://git@example.test/x");
    }
}
