//! The wrapper through which git runs the user's clean and smudge filters inside a sandbox.
//!
//! It runs the real filter. If that fails, for example because it needs a key that only the host has, the content
//! passes through unchanged, so that git can finish what it is doing. Either way the file is recorded in a log (see
//! [`filter_log`]), from which the runner later tells a wrong checkout from an edit.

mod packets;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use crate::domain::path::RelPath;
use crate::domain::text;
use crate::workspace::blobs::copy_hashing;
use crate::workspace::git::filter_log::{self, FilterCheckout, FilterLogEntry};
use crate::workspace::git::index;
use crate::workspace::tree::FileMetadata;
use packets::{PacketChannel, value};

const CAPABILITIES: [&str; 2] = ["capability=clean", "capability=smudge"];

/// The user's own commands for one filter. An empty string means that the command is not configured.
struct GitFilterDriver {
    clean: String,
    smudge: String,
    process: String,
    running: Option<GitFilterProcess>,
}

/// A long-running filter, such as `git-lfs filter-process`.
struct GitFilterProcess {
    child: Child,
    channel: PacketChannel<ChildStdout, ChildStdin>,
    capabilities: Vec<Vec<u8>>,
}

/// Serves git on the standard streams until git closes them.
pub fn serve(name: &str) -> io::Result<()> {
    let mut git = PacketChannel { input: io::stdin().lock(), output: io::stdout().lock() };
    git.read_list()?;
    git.write_list(&["git-filter-server", "version=2"])?;
    git.read_list()?;
    git.write_list(&CAPABILITIES)?;
    let mut filter = GitFilterDriver::from_git_config(name)?;
    loop {
        let request = match git.read_list() {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => break,
            request => request?,
        };
        let mut input = tempfile::tempfile()?;
        git.read_content(&input)?;
        let filtered = filter.run(&request, &mut input);
        let has_failed = filtered.is_err();
        let mut output = filtered.or_else(|error| {
            // If the stored form cannot be found either, the content passes through unchanged.
            if let Ok(Some(stored)) = stored_form_if_untouched(&request, &input) {
                return Ok(stored);
            }
            warn(name, &request, &error)?;
            input.try_clone()
        })?;
        append_to_log(&request, &mut input, &mut output, has_failed)?;
        output.rewind()?;
        git.write_list(&["status=success"])?;
        git.write_content(&output)?;
        git.flush()?;
    }
    if let Some(GitFilterProcess { mut child, channel, .. }) = filter.running {
        drop(channel);
        child.wait()?;
    }
    Ok(())
}

impl GitFilterDriver {
    /// Reads the commands of the filter `name` from git's config.
    fn from_git_config(name: &str) -> io::Result<Self> {
        let setting =
            |key: &str| git_line(&["config", "--default=", "--get", &format!("filter.{name}.{key}")], Stdio::null());
        Ok(Self {
            clean: setting("clean")?,
            smudge: setting("smudge")?,
            process: setting(filter_log::WRAPPED_PROCESS)?,
            running: None,
        })
    }

    /// Returns the filtered content.
    fn run(&mut self, request: &[Vec<u8>], input: &mut File) -> io::Result<File> {
        input.rewind()?;
        if !self.process.is_empty() {
            // After a failure the process is dropped, and the next file gets a new one, as it would from git.
            let mut process = match self.running.take() {
                Some(process) => process,
                None => GitFilterProcess::start(&self.process)?,
            };
            let output = process.run(request, input)?;
            self.running = Some(process);
            return Ok(output);
        }
        let command = if is_checkout(request) { &self.smudge } else { &self.clean };
        if command.is_empty() {
            return input.try_clone();
        }
        let output = tempfile::tempfile()?;
        let mut shell = Command::new("/bin/sh");
        shell.arg("-c").arg(OsStr::from_bytes(&substitute_path(command, path_of(request))));
        let status = shell.stdin(input.try_clone()?).stdout(output.try_clone()?).status()?;
        if status.success() { Ok(output) } else { Err(io::Error::other(status.to_string())) }
    }
}

impl GitFilterProcess {
    fn start(command: &str) -> io::Result<Self> {
        let mut child =
            Command::new("/bin/sh").args(["-c", command]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (input, output) = child.stdout.take().zip(child.stdin.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let mut channel = PacketChannel { input, output };
        channel.write_list(&["git-filter-client", "version=2"])?;
        channel.read_list()?;
        channel.write_list(&CAPABILITIES)?;
        let capabilities = channel.read_list()?;
        Ok(Self { child, channel, capabilities })
    }

    fn run(&mut self, request: &[Vec<u8>], input: &File) -> io::Result<File> {
        let needed = if is_checkout(request) { "capability=smudge" } else { "capability=clean" };
        if !self.capabilities.iter().any(|capability| capability == needed.as_bytes()) {
            return input.try_clone();
        }
        self.channel.write_list(request)?;
        self.channel.write_content(input)?;
        let output = tempfile::tempfile()?;
        let mut statuses = self.channel.read_list()?;
        if value(&statuses, "status") == Some(b"success") {
            self.channel.read_content(&output)?;
            statuses.extend(self.channel.read_list()?);
        }
        match value(&statuses, "status") {
            Some(b"success") => Ok(output),
            _ => Err(io::Error::other("the filter reported an error")),
        }
    }
}

/// Returns the blob that the index has for a file that is being cleaned, if the file has not changed since it was
/// checked out.
///
/// git cleans a file to see whether it has changed, even an untouched file if that is about as new as the index.
/// Without a working filter git would treat the file as modified, and refuse to check anything else out.
fn stored_form_if_untouched(request: &[Vec<u8>], input: &File) -> io::Result<Option<File>> {
    if is_checkout(request) {
        return Ok(None);
    }
    let path = RelPath::new(path_of(request));
    let metadata = FileMetadata::of(File::open(path.as_path())?)?;
    let id_bytes = if git_line(&["rev-parse", "--show-object-format"], Stdio::null())? == "sha256" {
        index::SHA256_BYTES
    } else {
        index::SHA1_BYTES
    };
    let index = File::open(git_line(&["rev-parse", "--git-path", "index"], Stdio::null())?)?;
    let size = input.metadata()?.len();
    let entry = index::read(index, id_bytes, |known, _| *known == path)?.remove(&path);
    let Some(entry) = entry.filter(|entry| entry.matches_metadata(&metadata) && size == metadata.size) else {
        return Ok(None);
    };
    let stored = tempfile::tempfile()?;
    let cat_file = Command::new("git")
        .args(["cat-file", "blob", &entry.id])
        .stdin(Stdio::null())
        .stdout(stored.try_clone()?)
        .status()?;
    Ok(cat_file.success().then_some(stored))
}

fn is_checkout(request: &[Vec<u8>]) -> bool {
    value(request, "command") == Some(b"smudge")
}

fn path_of(request: &[Vec<u8>]) -> &[u8] {
    value(request, "pathname").unwrap_or_default()
}

/// Replaces `%f` in a filter's command with the path in quotes, and `%%` with a percent sign, as git does.
fn substitute_path(command: &str, path: &[u8]) -> Vec<u8> {
    let escaped = path.split(|byte| *byte == b'\'').collect::<Vec<_>>().join(&br"'\''"[..]);
    let quoted = [b"'", &escaped[..], b"'"].concat();
    let expand = |part: &str| part.split("%f").map(str::as_bytes).collect::<Vec<_>>().join(&quoted[..]);
    command.split("%%").map(expand).collect::<Vec<_>>().join(&b'%')
}

/// Tells the agent, on standard error, that the filter failed and what that means for the file.
fn warn(name: &str, request: &[Vec<u8>], error: &io::Error) -> io::Result<()> {
    let path = String::from_utf8_lossy(path_of(request));
    let consequence = if is_checkout(request) {
        format!("{path} now holds its stored form. Do not edit it: checkrein leaves that out of the change")
    } else {
        format!("git takes {path} as it is, and may show it as modified")
    };
    let warning =
        format!("checkrein: the git filter \"{name}\" does not work in the sandbox ({error}), so {consequence}");
    writeln!(io::stderr(), "{}", text::escape_invisible(&warning))
}

/// Appends an entry for the filtered file to the filter log, if this sandbox has one.
fn append_to_log(request: &[Vec<u8>], input: &mut File, output: &mut File, has_failed: bool) -> io::Result<()> {
    let directory = Path::new(filter_log::DIRECTORY_INSIDE);
    if !directory.exists() {
        return Ok(());
    }
    input.rewind()?;
    let checkout = if !is_checkout(request) {
        None
    } else if let Some(blob) = value(request, "blob") {
        Some(String::from_utf8_lossy(blob).into_owned())
    } else {
        Some(git_line(&["hash-object", "--no-filters", "--stdin"], input.try_clone()?.into())?)
    };
    let working_form = if checkout.is_some() { output } else { input };
    working_form.rewind()?;
    // git runs a filter in the root of the working tree.
    let path = std::env::current_dir()?.join(OsStr::from_bytes(path_of(request)));
    let entry = FilterLogEntry {
        path: RelPath::new(path.strip_prefix("/").unwrap_or(&path).as_os_str().as_bytes()),
        content: copy_hashing(working_form, io::sink())?.0,
        checkout: checkout.map(|blob| FilterCheckout { blob, has_failed }),
    };
    // The line also starts with a line break, in case the previous writer was killed in the middle of its line.
    let line = format!("\n{}\n", serde_json::to_string(&entry)?);
    File::options().append(true).create(true).open(directory.join(filter_log::FILE))?.write_all(line.as_bytes())
}

/// Runs git, and returns its output without the final line break.
fn git_line(arguments: &[&str], input: Stdio) -> io::Result<String> {
    let output = Command::new("git").args(arguments).stdin(input).stderr(Stdio::inherit()).output()?;
    if !output.status.success() {
        return Err(io::Error::other(format!("`git {}` failed", arguments.join(" "))));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').to_owned())
}
