//! The one profile that checkrein needs where AppArmor keeps user namespaces from other programs.

use std::path::{Path, PathBuf};

use crate::domain::change::Digest;

#[derive(Debug, Clone, PartialEq)]
pub struct Profile {
    pub file: PathBuf,
    pub text: String,
}

impl Profile {
    /// A profile attaches to a path, so each copy of the program has its own. `None` for a path that one cannot name.
    pub fn for_program(program: &Path) -> Option<Self> {
        let path = program.to_str().filter(|path| !path.contains(|c: char| c.is_control() || c == '"'))?;
        let literal: String =
            path.chars().flat_map(|c| "\\*?[]{}^@".contains(c).then_some('\\').into_iter().chain([c])).collect();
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
        let profile = Profile::for_program(Path::new("/opt/my tools/{a,b}*/checkrein")).unwrap();
        assert!(
            profile.text.contains(r#" "/opt/my tools/\{a,b\}\*/checkrein" flags=(unconfined) {"#),
            "{}",
            profile.text
        );
        assert_eq!(Profile::for_program(Path::new("/a\" {} profile b \"/**")), None);
    }
}
