//! Prints roles as text and as JSON, including everything that they inherit.

use serde_json::{Value, json};

use crate::cli::output;
use crate::domain::gate::RememberedAnswer;
use crate::domain::role::{Decision, Limits, Role};
use crate::domain::text;
use crate::error::Result;

/// Returns what happens to a request that no rule matches. A role that sets no default denies it.
fn default_decision(decision: Option<Decision>) -> Decision {
    decision.unwrap_or(Decision::Deny)
}

/// Returns the file that set `key`. The empty key stands for the role's own file.
fn source<'a>(role: &'a Role, key: &str) -> &'a str {
    role.sources.get(key).map_or("", String::as_str)
}

/// Returns a role as `roles --json` prints it. Durations are in seconds.
pub fn role_object(role: &Role) -> Value {
    let seconds = |duration: Option<std::time::Duration>| duration.map(|duration| duration.as_secs_f64());
    let mut value = json!({
        "name": role.name,
        "source": source(role, ""),
        "env": role.env,
        "devices": role.devices.iter().map(|rule| &rule.text).collect::<Vec<_>>(),
        "files": { "git": role.files.git != Some(false) },
        "commands": { "default": default_decision(role.commands.default) },
        "network": {
            "default": default_decision(role.network.default),
            "ports": role.network.ports,
            "publish": role.network.publish,
        },
        "gates": { "timeout": role.gate_timeout.as_secs_f64() },
        "limits": role.limits,
        "model": role.models.iter().map(|rule| &rule.text).collect::<Vec<_>>(),
        "budget": role.budget,
        "propose": role.propose,
        "actions": role.actions,
        "tools": role.tools,
        "host": { "prepare": role.host.prepare, "cleanup": role.host.cleanup, "timeout": seconds(role.host.timeout) },
    });
    value["budget"]["time"] = json!(seconds(role.budget.time));
    value["budget"]["idle"] = json!(seconds(role.budget.idle));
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

/// Prints one row for each role.
pub fn print_table(roles: &[Role]) -> Result<()> {
    let rows = roles.iter().map(|role| {
        let [writes, commands, network] = role.summary();
        [role.name.clone(), writes, commands, network, source(role, "").to_owned()]
    });
    output::table([["ROLE", "WRITES", "COMMANDS", "NETWORK", "FROM"].map(String::from)].into_iter().chain(rows))
}

/// Prints each key of a role with its rules, grouped by the file that they came from, and then the user's saved
/// answers.
pub fn print_details(role: &Role, answers: &[RememberedAnswer]) -> Result<()> {
    // Each row holds a key, its value, and the file that set it.
    let mut rows: Vec<(String, String, String)> = Vec::new();
    for (table, key, rules) in role.lists() {
        let default_key = format!("{table}.default");
        if key == "allow" {
            let decision =
                default_decision(if table == "commands" { role.commands.default } else { role.network.default });
            rows.push((default_key.clone(), decision.to_string(), source(role, &default_key).into()));
        } else if key == "write" && rules.is_empty() {
            rows.push(("files.write".into(), "nothing".into(), source(role, "files.write").into()));
        }
        for same_source in rules.chunk_by(|a, b| a.source == b.source) {
            let texts: Vec<_> = same_source.iter().map(|rule| format!("\"{}\"", rule.text)).collect();
            rows.push((format!("{table}.{key}"), texts.join(" "), same_source[0].source.clone()));
        }
    }
    let Limits { memory, processes, cpus, disk, output: output_limit } = role.limits;
    let joined = |items: Vec<String>| Some(items.join(" ")).filter(|text| !text.is_empty());
    let numbers = |ports: &[u16]| joined(ports.iter().map(ToString::to_string).collect());
    let settings = [
        ("files.git", role.files.git.map(|shown| shown.to_string())),
        ("network.ports", numbers(&role.network.ports)),
        ("network.publish", numbers(&role.network.publish)),
        ("env", joined(role.env.clone())),
        ("devices", joined(role.devices.iter().map(|rule| rule.text.clone()).collect())),
        ("propose", joined(role.propose.clone())),
        ("host.prepare", role.host.prepare.clone()),
        ("host.cleanup", role.host.cleanup.clone()),
        ("host.timeout", role.host.timeout.map(text::duration)),
        ("gates.timeout", Some(text::duration(role.gate_timeout))),
        ("limits.memory", memory.map(text::size)),
        ("limits.processes", processes.map(|count| count.to_string())),
        ("limits.cpus", cpus.map(|count| count.to_string())),
        ("limits.disk", disk.map(text::size)),
        ("limits.output", output_limit.map(text::size)),
        ("model", joined(role.models.iter().map(|rule| rule.text.clone()).collect())),
    ];
    rows.extend(settings.into_iter().filter_map(|(key, value)| Some((key.into(), value?, String::new()))));
    rows.extend(role.budget.entries().into_iter().map(|(key, limit)| (format!("budget.{key}"), limit, String::new())));
    rows.extend(
        role.actions.iter().map(|(name, action)| ("action".into(), action.describe(name), action.source.clone())),
    );
    rows.extend(role.tools.iter().map(|(name, tool)| ("tool".into(), tool.describe(name), tool.source.clone())));
    let verb = |answer: &RememberedAnswer| format!("always {}", if answer.approved { "allowed" } else { "denied" });
    rows.extend(
        answers
            .iter()
            .map(|answer| (verb(answer), format!("{} \"{}\"", answer.kind, answer.covers), answer.source.clone())),
    );

    output::line(format_args!("{}, from {}", role.name, source(role, "")))?;
    rows.iter().try_for_each(|(key, value, source)| {
        output::line(if source.is_empty() {
            format!("  {key:21}{value}")
        } else {
            format!("  {key:21}{value}  ({source})")
        })
    })
}
