//! A role, with all that it inherits, for people and as JSON.

use serde_json::{Value, json};

use crate::cli::output;
use crate::domain::gate::GateStatus;
use crate::domain::role::{Decision, Limits, Role};
use crate::domain::text;
use crate::error::Result;

fn default(decision: Option<Decision>) -> Decision {
    decision.unwrap_or(Decision::Deny)
}

fn source<'a>(role: &'a Role, key: &str) -> &'a str {
    role.sources.get(key).map_or("", String::as_str)
}

pub fn json(role: &Role) -> Value {
    let seconds = |duration: Option<std::time::Duration>| duration.map(|it| it.as_secs_f64());
    let mut value = json!({
        "name": role.name,
        "source": source(role, ""),
        "env": role.env,
        "files": { "git": role.files.git != Some(false) },
        "commands": { "default": default(role.commands.default) },
        "network": { "default": default(role.network.default), "ports": role.network.ports, "publish": role.network.publish },
        "gates": { "timeout": role.gate_timeout.as_secs_f64() },
        "limits": role.limits,
        "model": role.models.iter().map(|rule| &rule.text).collect::<Vec<_>>(),
        "budget": role.budget,
        "propose": role.propose,
        "actions": role.actions,
        "tools": role.tools,
        "host": { "prepare": role.host.prepare, "cleanup": role.host.cleanup, "timeout": seconds(role.host.timeout) },
    });
    (value["budget"]["time"], value["budget"]["idle"]) =
        (json!(seconds(role.budget.time)), json!(seconds(role.budget.idle)));
    for (name, action) in &role.actions {
        value["actions"][name]["timeout"] = json!(action.timeout.as_secs_f64());
    }
    for (name, tool) in &role.tools {
        value["tools"][name]["timeout"] = json!(tool.timeout.as_secs_f64());
    }
    for (table, key, rules) in role.lists() {
        value[table][key] = rules.iter().map(|rule| rule.text.as_str()).collect();
    }
    value
}

pub fn table(roles: &[Role]) -> Result<()> {
    let rows = roles.iter().map(|role| {
        let [writes, commands, network] = role.summary();
        [role.name.clone(), writes, commands, network, source(role, "").to_owned()]
    });
    output::table([["ROLE", "WRITES", "COMMANDS", "NETWORK", "FROM"].map(String::from)].into_iter().chain(rows))
}

/// Each key with its rules, grouped by the file that they came from.
pub fn in_full(role: &Role, answers: &[GateStatus]) -> Result<()> {
    let mut rows: Vec<(String, String, String)> = Vec::new();
    for (table, key, rules) in role.lists() {
        let default_key = format!("{table}.default");
        if key == "allow" {
            let decision = default(if table == "commands" { role.commands.default } else { role.network.default });
            rows.push((default_key.clone(), decision.to_string(), source(role, &default_key).into()));
        } else if key == "write" && rules.is_empty() {
            rows.push(("files.write".into(), "nothing".into(), source(role, "files.write").into()));
        }
        for line in rules.chunk_by(|a, b| a.source == b.source) {
            let texts: Vec<_> = line.iter().map(|rule| format!("\"{}\"", rule.text)).collect();
            rows.extend(line.first().map(|first| (format!("{table}.{key}"), texts.join(" "), first.source.clone())));
        }
    }
    let Limits { memory, processes, cpus, disk, output: printed } = role.limits;
    let listed = |items: Vec<String>| Some(items.join(" ")).filter(|text| !text.is_empty());
    let numbers = |ports: &[u16]| listed(ports.iter().map(ToString::to_string).collect());
    let plain = [
        ("files.git", role.files.git.map(|shown| shown.to_string())),
        ("network.ports", numbers(&role.network.ports)),
        ("network.publish", numbers(&role.network.publish)),
        ("env", listed(role.env.clone())),
        ("propose", listed(role.propose.clone())),
        ("host.prepare", role.host.prepare.clone()),
        ("host.cleanup", role.host.cleanup.clone()),
        ("host.timeout", role.host.timeout.map(text::duration)),
        ("gates.timeout", Some(text::duration(role.gate_timeout))),
        ("limits.memory", memory.map(text::size)),
        ("limits.processes", processes.map(|count| count.to_string())),
        ("limits.cpus", cpus.map(|count| count.to_string())),
        ("limits.disk", disk.map(text::size)),
        ("limits.output", printed.map(text::size)),
        ("model", listed(role.models.iter().map(|rule| rule.text.clone()).collect())),
    ];
    rows.extend(plain.into_iter().filter_map(|(key, value)| Some((key.into(), value?, String::new()))));
    rows.extend(role.budget.listed().into_iter().map(|(key, limit)| (format!("budget.{key}"), limit, String::new())));
    rows.extend(
        role.actions.iter().map(|(name, action)| ("action".into(), action.in_words(name), action.source.clone())),
    );
    rows.extend(role.tools.iter().map(|(name, tool)| ("tool".into(), tool.in_words(name), tool.source.clone())));
    let verb = |answer: &GateStatus| format!("always {}", if answer.approved { "allowed" } else { "denied" });
    rows.extend(answers.iter().map(|it| (verb(it), format!("{} \"{}\"", it.kind, it.covers), it.source.clone())));

    output::line(format_args!("{}, from {}", role.name, source(role, "")))?;
    rows.iter().try_for_each(|(key, value, source)| {
        output::line(if source.is_empty() {
            format!("  {key:21}{value}")
        } else {
            format!("  {key:21}{value}  ({source})")
        })
    })
}
