//! `checkrein sync`, `say` and `port`: the commands that work beside a live agent.

use std::collections::BTreeSet;

use serde_json::json;

use super::arguments::{PortArguments, SayArguments, SyncArguments};
use super::{CommandContext, apply, output};
use crate::domain::review::ChangeSelection;
use crate::domain::run::Phase;
use crate::engine::{Target, require_live, require_syncable};
use crate::error::{Error, Result};

pub fn sync(context: &CommandContext, arguments: &SyncArguments) -> Result<()> {
    let engine = &context.engine;
    let target = started_target(context, &arguments.target)?;
    let id = &target.task.id;
    require_syncable(&target.task, target.run.as_ref())?;
    if arguments.no_auto {
        engine.set_auto_sync(&target, false)?;
        return output::line(format_args!("{id} no longer syncs by itself"));
    }
    if arguments.auto {
        engine.set_auto_sync(&target, true)?;
        output::notice(format_args!("{id} now syncs whenever its agent waits for input"));
    }
    if arguments.resolve {
        apply::resolve_conflicts(engine, &target, &ChangeSelection::default(), arguments.tool)?;
    }
    let summary = engine
        .sync(&target)
        .map_err(|error| Error { message: format!("{id} is not synced: {}", error.message), ..error })?;
    output::line(format_args!("synced {id}: {summary}"))
}

pub fn say(context: &CommandContext, arguments: &SayArguments) -> Result<()> {
    output::line(context.engine.say(&started_target(context, &arguments.target)?, &arguments.text.join(" "))?)
}

pub fn port(context: &CommandContext, arguments: &PortArguments) -> Result<()> {
    let engine = &context.engine;
    let target = started_target(context, &arguments.target)?;
    let run = require_live(&target.task, target.run.as_ref())?;
    if let Some(port) = arguments.port.filter(|_| arguments.close) {
        return output::line(engine.close_port(&target, port)?);
    }
    let listening = engine.listening_ports(run.key)?;
    let to_json = |port: u16, host_port: Option<u16>| json!({ "port": port, "host_port": host_port, "listening": listening.contains(&port) });
    if let Some(port) = arguments.port {
        let host_port = engine.publish_port(&target, port)?.host_port;
        if !listening.contains(&port) {
            output::notice(format_args!("nothing listens on port {port} in the sandbox yet"));
        }
        if host_port != port {
            output::notice(format_args!(
                "port {port} is not available on this machine, so it is published at {host_port}"
            ));
        }
        return if arguments.json {
            output::json(&to_json(port, Some(host_port)))
        } else {
            output::line(format_args!("http://127.0.0.1:{host_port}"))
        };
    }

    let published = run.published_ports();
    let ports: BTreeSet<u16> = listening.iter().copied().chain(published.iter().map(|it| it.port)).collect();
    let host_port = |port: u16| published.iter().find(|it| it.port == port).map(|it| it.host_port);
    if arguments.json {
        return output::json(&ports.iter().map(|port| to_json(*port, host_port(*port))).collect::<Vec<_>>());
    }
    if ports.is_empty() {
        output::notice(format_args!("{} listens on no port", target.task.id));
        return Ok(());
    }
    let rows = ports.iter().map(|port| {
        let address = host_port(*port).map_or("not published".into(), |port| format!("http://127.0.0.1:{port}"));
        [port.to_string(), if listening.contains(port) { "yes" } else { "no" }.into(), address]
    });
    output::table([["PORT", "LISTENING", "ON THIS MACHINE"].map(String::from)].into_iter().chain(rows))
}

/// Finds a task, and waits for its sandbox if that is just being built.
fn started_target(context: &CommandContext, name: &str) -> Result<Target> {
    let target = context.target(name)?;
    context.engine.wait_until(|_| {
        let target = target.reread(&context.engine)?;
        let is_starting = target.run.as_ref().is_some_and(|run| {
            run.phase() == Phase::Admitted || (run.phase() == Phase::Working && !run.had_workspace())
        });
        Ok((!is_starting).then_some(target))
    })
}
