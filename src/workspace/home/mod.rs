//! The private HOME of an agent's sandbox, as the runner fills it and reads it back.

pub mod conversation;
pub mod import;
pub mod settings;

use std::fs::File;
use std::io;
use std::path::Path;

use serde_json::Value;

use super::tree::{Kind, Tree, by_number};
use crate::domain::change::FileKind;
use crate::domain::path::RelPath;
use settings::Format;

/// Its name in the sandbox's scratch space.
pub const DIRECTORY: &str = "home";

/// No link in it is followed: the sandbox repeats some of the host's, which lead to the developer's real files.
pub struct Home(Tree);

impl Home {
    pub fn open(scratch: &Path) -> io::Result<Self> {
        Tree::open(&scratch.join(DIRECTORY)).map(Self)
    }

    /// A table is merged into the file at `path`, and a text is added to its end.
    pub fn configure(&self, path: &str, content: &Value) -> io::Result<()> {
        let path = below_home(path);
        let mut earlier = String::new();
        if self.0.status(&path)?.is_some_and(|status| status.kind == Kind::File) {
            let mut bytes = Vec::new();
            io::Read::read_to_end(&mut self.0.file(&path)?, &mut bytes)?;
            earlier = String::from_utf8_lossy(&bytes).into_owned();
        }
        let text = match (content, Format::of(&path.to_string()).unwrap_or(Format::Json)) {
            (Value::String(text), _) if earlier.is_empty() => format!("{text}\n"),
            (Value::String(text), _) => format!("{earlier}\n\n{text}\n"),
            (table, format) => {
                // A settings file that cannot be parsed was never brought in, so this is empty or valid.
                let mut merged = format.parse(&earlier).unwrap_or_default();
                settings::merge(&mut merged, table);
                format.print(&merged)?
            }
        };
        self.write(&path, 0o600, text.as_bytes())
    }

    /// A new, empty file, open to be read and added to.
    pub fn log(&self, path: &str) -> io::Result<File> {
        let path = below_home(path);
        self.write(&path, 0o600, &[])?;
        File::options().read(true).append(true).open(by_number(&self.0.file(&path)?))
    }

    fn write(&self, path: &RelPath, mode: u32, content: &[u8]) -> io::Result<()> {
        self.0.make_directories(&path.parent())?;
        // Usually there is no such file. If one stays, creating the new one fails.
        let _ = self.0.remove_file(path);
        self.0.create(path, FileKind::file(mode | 0o600), |out| out.write_all(content))
    }
}

fn below_home(path: &str) -> RelPath {
    RelPath::new(path.strip_prefix("~/").unwrap_or(path).trim_end_matches('/'))
}
