use super::arguments::{AgentCommand, WishArguments};
use super::output;
use crate::domain::gate::Wish;
use crate::domain::run::Statement;
use crate::domain::text;
use crate::error::{Error, Result};
use crate::ipc::agent::Request;

pub fn send(command: AgentCommand) -> Result<()> {
    let (request, done) = match command {
        AgentCommand::Report { ending, summary, reason, next } => {
            (Request::Report(Statement { ending, summary, reason, next }), format!("reported: {ending}"))
        }
        AgentCommand::Ask { question } => (Request::Ask(question.join(" ")), "yes".into()),
        AgentCommand::Request { wish: WishArguments { command, write, host, port }, reason } => {
            let wish =
                command.map(Wish::Command).or(write.map(Wish::Write)).or(host.map(Wish::Host)).or(port.map(Wish::Port));
            let wish = wish.ok_or_else(|| Error::usage("say what is wanted: --command, --write, --host or --port"))?;
            (Request::Wish { wish: wish.clone(), reason }, format!("granted: {wish}"))
        }
    };
    let said = crate::agent::send(&request)?.unwrap_or(done);
    output::bytes(format!("{}\n", text::visible_lines(&said)).as_bytes())
}
