//! Gets checkrein running at the other end of a new connection, and copies the binary there if it is missing.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::{ConnectError, Connection, Purpose, Transport, one_line};
use crate::config::paths::Paths;
use crate::engine::workers::protocol::{GREETING, VERSION};
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::blobs::copy_hashing;

const SCRIPT: &str = include_str!("bootstrap.sh");
const OWN_PROGRAM: &str = "/proc/self/exe";

/// The least time that the worker gets for each step.
const MIN_TIMEOUT: Duration = Duration::from_secs(20);
/// The most that a worker's shell may print before its greeting.
const MAX_NOISE_BYTES: u64 = 1 << 20;

/// Returns the script and its arguments, as the words that follow `sh -c`.
pub fn command_line(transport: &Transport, purpose: Purpose) -> Result<Vec<String>> {
    // The user's login shell on the worker may be one that cannot take a line break in quotes.
    let lines: Vec<_> =
        SCRIPT.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    let session = &transport.session;
    let purpose = match purpose {
        Purpose::Start => "start",
        Purpose::Resume => "resume",
        Purpose::EndEarlier => "end",
    };
    Ok(vec![
        lines.join(" "),
        "checkrein".into(),
        transport.worker.dir.clone(),
        build_id(&transport.paths).cannot("read checkrein's own binary")?,
        VERSION.into(),
        purpose.into(),
        format!("{}-{}", session.owner, session.run),
        session.runner.clone(),
        transport.limits.lease.as_millis().to_string(),
        transport.limits.abandon_after.as_millis().to_string(),
    ])
}

/// Returns a hash of the running binary. It is cached, because hashing takes longer than the rest of a short run.
fn build_id(paths: &Paths) -> io::Result<String> {
    let program = File::open(OWN_PROGRAM)?;
    let metadata = program.metadata()?;
    let identity = format!("{} {} {}.{} ", metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec());
    let cache = paths.state.join("build-id");
    if let Ok(cached) = fs::read_to_string(&cache)
        && let Some(id) = cached.strip_prefix(&identity).and_then(|id| id.strip_suffix('\n'))
    {
        return Ok(id.into());
    }
    let id = copy_hashing(program, io::sink())?.0.short();
    // Without the cache, the next run hashes the binary again.
    let _ = fs::write(cache, format!("{identity}{id}\n"));
    Ok(id)
}

/// Answers the script until the link can begin. The outer error means that the connection has failed.
pub async fn complete(
    transport: &Transport,
    connection: &mut Connection,
) -> io::Result<std::result::Result<(), ConnectError>> {
    let name = &transport.name;
    let step_timeout = transport.limits.lease.max(MIN_TIMEOUT);
    let cannot_run = |why: String| {
        let error = Error::host(format!("checkrein cannot be copied to the worker {name}: {why}"));
        let fix = format!("install checkrein {} there, on the PATH", env!("CARGO_PKG_VERSION"));
        Ok(Err(ConnectError::Lasting(error.hint(fix))))
    };
    loop {
        let greeting = timeout(step_timeout, read_greeting(connection)).await??;
        let (word, detail) = greeting.split_once(' ').unwrap_or((&greeting, ""));
        match word {
            "ready" => return Ok(Ok(())),
            "gone" => {
                let cause = Error::host(format!("the worker {name} has ended its sandbox, or was restarted"));
                return Ok(Err(ConnectError::Gone { cause, has_stopped: true }));
            }
            "needs" => {
                let own = format!("Linux {}", rustix::system::uname().machine().to_string_lossy());
                if detail != own {
                    return cannot_run(format!("it is {detail}, and this machine is {own}"));
                }
                send_program(connection, step_timeout).await?;
            }
            "cannot-run" => return cannot_run(format!("the binary does not run there ({detail})")),
            _ => {
                let error = Error::host(format!("on the worker {name}: {detail}"));
                return Ok(Err(ConnectError::Lasting(error.hint("its `dir` must be a directory that you can write"))));
            }
        }
    }
}

/// Returns the next line that the script or checkrein has printed, and skips those of the user's profile.
async fn read_greeting(connection: &mut Connection) -> io::Result<String> {
    let mut output = (&mut connection.from_worker).take(MAX_NOISE_BYTES);
    loop {
        let mut line = Vec::new();
        output.read_until(b'\n', &mut line).await?;
        if line.last() != Some(&b'\n') {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if let Some((_, greeting)) = String::from_utf8_lossy(&line).split_once(GREETING) {
            return Ok(one_line(greeting));
        }
    }
}

async fn send_program(connection: &mut Connection, step_timeout: Duration) -> io::Result<()> {
    let mut program = File::open(OWN_PROGRAM)?;
    connection.to_worker.write_all(format!("{}\n", program.metadata()?.len()).as_bytes()).await?;
    let mut buffer = vec![0; 256 << 10];
    loop {
        match program.read(&mut buffer)? {
            0 => return Ok(()),
            length => timeout(step_timeout, connection.to_worker.write_all(&buffer[..length])).await??,
        }
    }
}
