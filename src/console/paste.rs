//! Brings what the user pastes into an agent's sandbox: the files that pasted paths name, and the clipboard's image.

use std::io::{self, Read};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::engine::{Engine, HostFile, Target};
use crate::error::{Error, ErrorContext, Result};
use crate::os::cancel::CancelToken;
use crate::os::command;

const MAX_PATHS: usize = 10;
const MAX_IMAGE_BYTES: u64 = 32 << 20;
const CLIPBOARD_TIMEOUT: Duration = Duration::from_secs(3);
const IMAGE_TYPES: [&str; 4] = ["png", "jpeg", "gif", "webp"];

/// Each program that reads a clipboard, with its arguments to list the types, and those that a type follows to print it.
const CLIPBOARD_PROGRAMS: [(&str, &[&str], &[&str]); 2] = [
    ("wl-paste", &["--list-types"], &["--no-newline", "--type"]),
    ("xclip", &["-selection", "clipboard", "-o", "-t", "TARGETS"], &["-selection", "clipboard", "-o", "-t"]),
];

/// A step in the handling of one paste. These read files and start programs, so the command thread carries them out.
pub enum PasteCommand {
    /// Looks at the files of the first of these lists in which every path is a file.
    Inspect(Vec<Vec<PathBuf>>),
    Show(Vec<PastedFile>),
    ReadClipboard,
}

#[derive(Clone)]
pub struct PastedFile {
    pub path: PathBuf,
    /// This is `None` if the sandbox has the file already.
    pub missing: Option<HostFile>,
}

pub enum PasteResult {
    /// The paste goes to the agent as it is.
    Unchanged,
    /// The user is asked whether to show these files.
    Offer(Vec<PastedFile>),
    /// This text is pasted instead.
    Replaced(String),
}

/// Returns the ways to read `pasted` as a list of absolute paths. A terminal quotes or escapes the paths of dropped files,
/// a file manager copies them as URLs, and a path that was copied by hand is not quoted at all.
pub fn readings_as_paths(pasted: &str, expand: impl Fn(&str) -> PathBuf) -> Vec<Vec<PathBuf>> {
    let to_path = |word: &str| match url::Url::parse(word) {
        Ok(url) if url.scheme() == "file" => url.to_file_path().ok(),
        _ => Some(expand(word)).filter(|path| path.is_absolute()),
    };
    let text = pasted.trim().replace("\r\n", "\n").replace('\r', "\n");
    let readings = [text.lines().map(String::from).collect(), shell_words::split(&text).unwrap_or_default()];
    let readings = readings.into_iter().filter(|words: &Vec<String>| (1..=MAX_PATHS).contains(&words.len()));
    readings.filter_map(|words| words.iter().map(|word| to_path(word)).collect()).collect()
}

pub fn execute(engine: &Engine, target: &Target, command: PasteCommand) -> Result<PasteResult> {
    match command {
        PasteCommand::Inspect(readings) => {
            let paths = readings.into_iter().find(|paths| paths.iter().all(|path| path.is_file())).unwrap_or_default();
            let inspect = |path: PathBuf| Ok(PastedFile { missing: engine.inspect_file(target, &path)?, path });
            let files: Vec<_> = paths.into_iter().map(inspect).collect::<Result<_>>()?;
            let is_any_missing = files.iter().any(|file| file.missing.is_some());
            Ok(if is_any_missing { PasteResult::Offer(files) } else { PasteResult::Unchanged })
        }
        PasteCommand::Show(files) => {
            let mut paths = Vec::new();
            for PastedFile { path, missing } in files {
                let inside = if missing.is_some() { engine.show_file(target, &path)? } else { path };
                paths.push(inside.to_string_lossy().into_owned());
            }
            Ok(PasteResult::Replaced(shell_words::join(paths)))
        }
        PasteCommand::ReadClipboard => {
            let Some((extension, image)) = clipboard_image()? else { return Ok(PasteResult::Unchanged) };
            let inside = engine.show_content(target, &format!("clipboard.{extension}"), image)?;
            Ok(PasteResult::Replaced(inside.to_string_lossy().into_owned()))
        }
    }
}

/// Returns the clipboard's image with its type, or `None` if the clipboard holds no image.
fn clipboard_image() -> Result<Option<(&'static str, Vec<u8>)>> {
    let mut is_any_installed = false;
    for (program, list_types, print_type) in CLIPBOARD_PROGRAMS {
        let types = match read_output(program, list_types) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            types => types.cannot(format_args!("read the clipboard with {program}"))?.unwrap_or_default(),
        };
        is_any_installed = true;
        let types = String::from_utf8_lossy(&types);
        let is_offered = |name: &&str| types.lines().any(|line| line.strip_prefix("image/") == Some(*name));
        if let Some(name) = IMAGE_TYPES.into_iter().find(is_offered) {
            let image = read_output(program, &[print_type, &[&format!("image/{name}")]].concat());
            return Ok(image.cannot("read the clipboard's image")?.map(|image| (name, image)));
        }
    }
    let has_desktop = ["WAYLAND_DISPLAY", "DISPLAY"].iter().any(|name| std::env::var_os(name).is_some());
    if has_desktop && !is_any_installed {
        return Err(Error::refused("pasting an image needs wl-paste or xclip"));
    }
    Ok(None)
}

/// Returns what a program prints, or `None` if it fails, as it does for an empty clipboard or another kind of desktop.
fn read_output(program: &str, arguments: &[&str]) -> io::Result<Option<Vec<u8>>> {
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::null());
    let output = command::run_with_output_limit(
        &mut command,
        Some(CLIPBOARD_TIMEOUT),
        MAX_IMAGE_BYTES,
        &CancelToken::default(),
    )?;
    let mut bytes = Vec::new();
    if output.stdout.take(MAX_IMAGE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_IMAGE_BYTES {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    Ok(output.status.success().then_some(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_read_however_it_was_copied() {
        let readings = |pasted| readings_as_paths(pasted, |path| path.into());
        for pasted in ["/a/b c.png", "'/a/b c.png' ", "\"/a/b c.png\"", "/a/b\\ c.png ", "file:///a/b%20c.png\r\n"] {
            assert!(readings(pasted).contains(&vec!["/a/b c.png".into()]), "{pasted}");
        }
        assert!(readings("/a '/b c'").contains(&vec!["/a".into(), "/b c".into()]));
        for text in ["", "look at /a", "https://example.com/a", "a.png"] {
            assert_eq!(readings(text), Vec::<Vec<PathBuf>>::new());
        }
    }
}
