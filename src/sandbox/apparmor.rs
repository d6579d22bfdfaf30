//! The AppArmor profile that lets checkrein create user namespaces on hosts that deny them to programs without one.

use std::path::{Path, PathBuf};

use crate::domain::change::Digest;

/// A profile's text, and the path at which to install it.
#[derive(Debug, Clone, PartialEq)]
pub struct AppArmorProfile {
    pub file: PathBuf,
    pub text: String,
}

impl AppArmorProfile {
    /// Returns the profile for the binary at `program`. A profile attaches to a path, so each copy of checkrein needs
    /// its own. Returns `None` for a path that cannot be written in a profile.
    pub fn for_program(program: &Path) -> Option<Self> {
        let path = program.to_str().filter(|path| !path.contains(|c: char| c.is_control() || c == '"'))?;
        let mut literal = String::new();
        for character in path.chars() {
            if "\\*?[]{}^@".contains(character) {
                literal.push('\\');
            }
            literal.push(character);
        }
        let name = format!("checkrein-{:.8}", Digest::of(path.as_bytes()).short());
        let text = format!(
            "abi <abi/4.0>,\ninclude <tunables/global>\n\nprofile {name} \"{literal}\" flags=(unconfined) {{\n  userns,\n}}\n"
        );
        Some(Self { file: Path::new("/etc/apparmor.d").join(name), text })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_never_read_as_a_pattern_or_as_more_rules() {
        let profile = AppArmorProfile::for_program(Path::new("/opt/my tools/{a,b}*/checkrein")).unwrap();
        assert!(
            profile.text.contains(r#" "/opt/my tools/\{a,b\}\*/checkrein" flags=(unconfined) {"#),
            "{}",
            profile.text
        );
        assert_eq!(AppArmorProfile::for_program(Path::new("/a\" {} profile b \"/**")), None);
    }
}
