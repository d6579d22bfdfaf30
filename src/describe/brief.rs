//! What an agent is told: its task, what earlier runs left, its permissions and budget, and how to report.

use super::summary;
use crate::domain::change::CarriedChange;
use crate::domain::role::{Decision, Role, Rule};
use crate::domain::run::Run;
use crate::domain::task::{Reporting, Service, Task};
use crate::domain::text;

/// One argument may be 128 KiB at most when a program starts, and the rules may share it.
const LONGEST_PROMPT: usize = 100_000;
const LONGEST_RULES: usize = 25_000;

/// How many of the earlier runs are told of.
pub const MOST_EARLIER: usize = 3;

#[derive(Debug, Clone, Default)]
pub struct Brief {
    /// What this run is to do. Empty for an interactive task with no goal.
    pub prompt: String,
    /// What holds for every run of the task.
    pub rules: String,
}

pub struct EarlierRun {
    pub run: Run,
    pub files: Vec<String>,
    /// How each failed check failed, and the end of its output.
    pub outputs: Vec<(String, String)>,
}

/// What a run is told beyond its task.
#[derive(Default)]
pub struct ProjectKnowledge {
    pub earlier: Vec<EarlierRun>,
    pub carried: Option<CarriedChange>,
    /// For a long task.
    pub round: Option<String>,
    /// The project's, as the developer has accepted them.
    pub notes: Vec<String>,
}

impl Brief {
    pub fn of(task: &Task, run: &Run, ProjectKnowledge { earlier, carried, round, notes }: &ProjectKnowledge) -> Self {
        let spec = &task.spec;
        let mut prompt: Vec<String> = spec.goal.iter().cloned().collect();
        let inputs = Some(spec.inputs.join(", ")).filter(|inputs| !inputs.is_empty());
        for (label, text) in [("Inputs", &inputs), ("Audience", &spec.audience), ("When to stop", &spec.stop_when)] {
            prompt.extend(text.iter().map(|text| format!("{label}: {text}")));
        }
        if !run.start.built_on.is_empty() {
            prompt.push(format!(
                "Your working tree already has the changes of {}, which this task comes after.",
                run.start.built_on.join(", ")
            ));
        }
        prompt.extend(round.clone());
        let mut past = Vec::new();
        if !earlier.is_empty() {
            past.push("## Earlier runs of this task".into());
            past.extend(earlier.iter().map(|it| history(task, it)));
        }
        let without = (!earlier.is_empty()).then(|| "This run starts without their changes.".into());
        let goes_on = |it: &CarriedChange| {
            round.is_none() || earlier.last().is_some_and(|last| task.run_id(last.run.number) == it.from)
        };
        past.extend(
            without
                .filter(|_| !carried.as_ref().is_some_and(goes_on))
                .into_iter()
                .chain(carried.as_ref().map(starting_point)),
        );
        let message = run.retry.as_ref().and_then(|retry| retry.message.as_ref());
        // A prompt would set an agent to work that is only to wait for the developer.
        if spec.goal.is_some() || message.is_some() || !spec.interactive {
            prompt.append(&mut past);
        }
        prompt.extend(message.map(|message| format!("## The developer's message for this run\n\n{message}")));
        let rules = [
            vec![intro(task)],
            goals(task),
            permissions(&task.role),
            tools(&task.role),
            powers(&task.role),
            memory(notes),
            budget(task),
            reporting(task),
            past,
        ];
        let rules = rules.iter().filter(|lines| !lines.is_empty()).map(|lines| lines.join("\n"));
        Self { prompt: prompt.join("\n\n"), rules: rules.collect::<Vec<_>>().join("\n\n") }
    }

    pub fn whole(&self) -> String {
        match self.prompt.is_empty() {
            true => self.rules.clone(),
            false => format!("# Task\n\n{}\n\n{}", self.prompt, self.rules),
        }
    }

    /// Cut to what a program can be given as an argument.
    pub fn for_launch(&self) -> Self {
        let cut = |text: &str, most: usize| match text.len() > most {
            true => format!("{}\n[cut: `checkrein agent brief` prints all]", &text[..text.floor_char_boundary(most)]),
            false => text.to_owned(),
        };
        let fit = |text: &str, most| cut(&text.replace('\0', " "), most);
        Self { prompt: fit(&self.prompt, LONGEST_PROMPT), rules: fit(&self.rules, LONGEST_RULES) }
    }
}

fn history(task: &Task, EarlierRun { run, files, outputs }: &EarlierRun) -> String {
    let mut lines = vec![format!("{}: {}", task.run_id(run.number), summary::headline(run))];
    let message = run.retry.iter().flat_map(|retry| &retry.message);
    lines.extend(message.map(|message| format!("- The developer had said: {}", text::shorten(message, 2000))));
    lines.push(format!("- It said: {}", text::shorten(&summary::said(run).join("; "), 2000)));
    lines.extend((!files.is_empty()).then(|| format!("- It changed: {}", text::some_of(files))));
    let found = summary::found(run).into_iter().take(20);
    lines.extend(found.map(|finding| format!("- checkrein found: {}", text::shorten(&finding.text, 500))));
    lines.extend(outputs.iter().map(|(name, end)| format!("- The end of the output of {name}:\n```\n{end}\n```")));
    lines.join("\n")
}

fn starting_point(CarriedChange { from, conflicts, dropped }: &CarriedChange) -> String {
    let mut text = format!("The change of {from} is already in your working tree: go on from it.");
    let conflicts: Vec<_> = conflicts.iter().map(|(path, why)| format!("{path} ({why})")).collect();
    if !conflicts.is_empty() {
        text += &format!(" The project has moved since, so settle these conflicts first: {}.", conflicts.join(", "));
    }
    if !dropped.is_empty() {
        text += &format!(" These were left out of it: {}.", text::some_of(dropped));
    }
    text
}

fn intro(task: &Task) -> String {
    let company = match task.spec.interactive {
        true => "The developer can type to you.",
        false => "Nobody reads along or replies to your messages, so work until you can report.",
    };
    format!(
        "# checkrein\n\nYou work on the task \"{}\" in a sandbox, on a private copy of {}. {company} What you leave in \
         the files is the result; there is no need to commit. checkrein verifies it in a fresh sandbox, without your \
         ignored files or HOME, and the developer then reviews it.",
        task.id,
        task.project.display()
    )
}

fn goals(task: &Task) -> Vec<String> {
    let spec = &task.spec;
    let deliverables = spec.deliver.iter().map(|it| match &it.contains {
        Some(wanted) => format!("- You have written `{}`, and it contains {wanted:?}.", it.path),
        None => format!("- You have written `{}`.", it.path),
    });
    let checks = spec.checks.iter().map(|check| {
        format!("- `{}` exits 0{}.", check.run, if check.optional { " (wanted, but optional)" } else { "" })
    });
    let when = if spec.first_setup().is_some() { "has been run, and runs again" } else { "runs" };
    let setup = spec.setup.iter().map(|setup| format!("`{setup}` {when} before the checks."));
    let services = spec.services.iter().map(|Service { name, run, .. }| {
        format!("`{run}` is running, and is started again for the checks. Its log is ~/services/{name}.log.")
    });
    let advice = (!spec.checks.is_empty()).then(|| "`checkrein agent check` runs the checks here and now.".into());
    let actions =
        spec.actions.iter().map(|name| format!("- You have asked for the action `{name}`, and it is confirmed."));
    section("Done means", deliverables.chain(actions).chain(checks).chain(setup).chain(services).chain(advice))
}

fn permissions(role: &Role) -> Vec<String> {
    let Role { files, commands, network, .. } = role;
    let list = |label: &str, rules: &[Rule]| {
        let texts: Vec<_> = rules.iter().map(|rule| format!("`{}`", rule.text)).collect();
        (!rules.is_empty()).then(|| format!("- {label}: {}", texts.join(", ")))
    };
    let otherwise = |what: &str, default: Option<Decision>| {
        Some(match default {
            Some(Decision::Allow) => format!("- Any other {what} is allowed."),
            Some(Decision::Ask) => format!("- Any other {what} waits for the developer."),
            _ => format!("- Any other {what} is denied."),
        })
    };
    let ports = network.ports.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    let lines = [
        list("You may write", &files.write).or(Some("- You may write only ignored files, /tmp and HOME.".into())),
        list("Writing these waits for the developer", &files.ask),
        list("Deleting these waits for the developer", &files.ask_delete),
        list("You must not change", &files.protect),
        list("Allowed commands", &commands.allow),
        list("Commands that wait for the developer", &commands.ask),
        list("Denied commands", &commands.deny),
        otherwise("command", commands.default),
        list("Allowed hosts", &network.allow),
        list("Denied hosts", &network.deny),
        otherwise("host", network.default),
        (!ports.is_empty()).then(|| format!("- The developer's servers on localhost: port {ports}")),
        Some(
            "A held command goes on once it is approved: wait for it, and do not start it again. Do not work around a \
             denial. For more than this, run `checkrein agent request (--command RULE | --write PATTERN | --host HOST \
             | --port N | --tool NAME) --reason TEXT`; for a question, `checkrein agent ask QUESTION`. Both wait for the answer."
                .into(),
        ),
    ];
    section(&format!("Permissions (the role {})", role.name), lines.into_iter().flatten())
}

fn tools(role: &Role) -> Vec<String> {
    let how =
        (!role.tools.is_empty()).then(|| "`checkrein agent tool NAME ARG=VALUE…` runs one of these here:".to_owned());
    section("Tools", how.into_iter().chain(role.tools.iter().map(|(name, tool)| format!("- {}", tool.in_words(name)))))
}

fn memory(notes: &[String]) -> Vec<String> {
    let how =
        "`checkrein agent remember TEXT` proposes a lasting fact about this project to the developer, for later runs.";
    section("Notes on this project", notes.iter().map(|note| format!("- {note}")).chain([how.into()]))
}

fn powers(role: &Role) -> Vec<String> {
    let actions = role.actions.iter().map(|(name, action)| format!("- {}", action.in_words(name)));
    let how = "`checkrein agent act NAME ARG=VALUE…` has one of these run on the developer's machine. Asking again never repeats it:";
    let propose = format!(
        "`checkrein agent propose FILE` puts a task to the developer, for one of these roles: {}. FILE is TOML, with `id`, `goal`, \
   `role`, and where they help `after = [ids]` of tasks proposed before it, `claims = [paths]`, `[[check]]` with `run`, and `[[deliver]]` with `path`. Keep the file in /tmp.",
        role.propose.join(", ")
    );
    let actions = (!role.actions.is_empty()).then(|| how.to_owned()).into_iter().chain(actions);
    section("Beyond the sandbox", actions.chain((!role.propose.is_empty()).then_some(propose)))
}

fn budget(task: &Task) -> Vec<String> {
    section("Budget", task.budget().listed().into_iter().map(|(key, limit)| format!("- {key}: {limit}")))
}

fn reporting(task: &Task) -> Vec<String> {
    let duty = match task.spec.report {
        _ if task.spec.open => return Vec::new(),
        _ if task.spec.is_long() => "Report once before you finish, and give `done` a `--next TEXT` too.",
        Reporting::Required => "Report once before you finish. A run that ends without a report has failed.",
        Reporting::ExitCode => "Exit status 0 counts as done. A report says more.",
    };
    let lines = [
        duty,
        "- `checkrein agent report done --summary TEXT` when the work is complete",
        "- `checkrein agent report no-change --reason TEXT` when nothing needed changing",
        "- `checkrein agent report blocked --reason TEXT` when you lack a permission or an answer",
        "- `checkrein agent report gave-up --reason TEXT --next TEXT` when you cannot do it",
        "These are shell commands. If you have checkrein's MCP tools, they do the same. An honest `gave-up` is worth \
         more than a `done` that the checks refute.",
    ];
    let advice = task.resolved_agent.definition().and_then(|agent| agent.advice.clone());
    section("How to report", lines.map(String::from).into_iter().chain(advice))
}

fn section(title: &str, lines: impl Iterator<Item = String>) -> Vec<String> {
    let lines: Vec<String> = lines.collect();
    if lines.is_empty() { lines } else { [vec![format!("## {title}\n")], lines].concat() }
}
