//! What runs inside a sandbox: `checkrein agent …`.

pub mod builtin;
pub mod check;
pub mod git_filter;
pub mod mcp;
pub mod protocol;
pub mod stop;

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use crate::error::{Error, ErrorContext, Result};
use crate::os::own_program::{PROGRAM, SOCKET};
use protocol::{LONGEST_REQUEST, Reply, Request, TOO_LONG};

/// Whether this is the copy of checkrein that a sandbox is given.
pub fn is_inside() -> bool {
    std::env::current_exe().is_ok_and(|program| program == Path::new(PROGRAM))
}

/// Waits for the developer where the request needs that, and gives what to tell the agent.
pub fn say(request: &Request) -> Result<String> {
    Ok(match (send(request)?, request) {
        (Reply::Brief(words) | Reply::Approved(Some(words)), _) => words,
        (_, Request::Report(statement)) => format!("reported: {}", statement.ending),
        (_, Request::Wish { wish, .. }) => format!("granted: {wish}"),
        _ => "yes".into(),
    })
}

fn send(request: &Request) -> Result<Reply> {
    if let Some(flaw) = request.flaw() {
        return Err(Error::usage(flaw));
    }
    if !Path::new(SOCKET).exists() {
        return Err(Error::usage("there is no run to report to or to ask here")
            .hint("`checkrein agent` is for a task's command, inside its sandbox; checks cannot use it"));
    }
    let line = serde_json::to_string(request).cannot("write the request")? + "\n";
    if line.len() as u64 > LONGEST_REQUEST {
        return Err(Error::usage(TOO_LONG));
    }
    let exchange = || {
        let mut stream = UnixStream::connect(SOCKET)?;
        stream.write_all(line.as_bytes())?;
        let mut line = String::new();
        BufReader::new(stream).read_line(&mut line)?;
        std::io::Result::Ok(serde_json::from_str(&line)?)
    };
    match exchange().cannot("reach the run's runner")? {
        Reply::Refused(why) => Err(Error::refused(why)),
        reply => Ok(reply),
    }
}
