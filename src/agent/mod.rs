//! The code that runs inside a sandbox: the `checkrein agent …` commands, which send requests to the run's runner.

pub mod builtin;
pub mod check;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
pub mod git_filter;
pub mod mcp;
pub mod protocol;
pub mod stop;

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use crate::error::{Error, ErrorContext, Result};
use crate::os::own_program::{PROGRAM, SOCKET};
use protocol::{AgentRequest, MAX_REQUEST_BYTES, REQUEST_TOO_LONG, RunnerReply};

/// Returns whether this process is the copy of checkrein inside a sandbox.
pub fn is_inside_sandbox() -> bool {
    std::env::current_exe().is_ok_and(|program| program == Path::new(PROGRAM))
}

/// Sends `request`, waits for the user if the request needs an answer, and returns the text to show to the agent.
pub fn send_for_text(request: &AgentRequest) -> Result<String> {
    Ok(match (send(request)?, request) {
        (RunnerReply::Brief(text) | RunnerReply::Approved(Some(text)), _) => text,
        (_, AgentRequest::Report(report)) => format!("reported: {}", report.ending),
        (_, AgentRequest::Permission { permission, .. }) => format!("granted: {permission}"),
        _ => "yes".into(),
    })
}

/// Sends `request` to the runner, and returns its reply. A refusal becomes an error.
fn send(request: &AgentRequest) -> Result<RunnerReply> {
    if let Some(problem) = request.validation_error() {
        return Err(Error::usage(problem));
    }
    if !Path::new(SOCKET).exists() {
        return Err(Error::usage("there is no run to report to or to ask here")
            .hint("`checkrein agent` is for a task's command, inside its sandbox; checks cannot use it"));
    }
    let line = serde_json::to_string(request).cannot("write the request")? + "\n";
    if line.len() as u64 > MAX_REQUEST_BYTES {
        return Err(Error::usage(REQUEST_TOO_LONG));
    }
    let exchange = || {
        let mut stream = UnixStream::connect(SOCKET)?;
        stream.write_all(line.as_bytes())?;
        let mut line = String::new();
        BufReader::new(stream).read_line(&mut line)?;
        std::io::Result::Ok(serde_json::from_str(&line)?)
    };
    match exchange().cannot("reach the run's runner")? {
        RunnerReply::Refused(reason) => Err(Error::refused(reason)),
        reply => Ok(reply),
    }
}
