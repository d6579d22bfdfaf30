//! Writes an agent's brief: its task, what earlier runs left, its permissions and budget, and how to report.

use super::summary;
use crate::domain::change::{CarriedChange, Digest};
use crate::domain::role::{Decision, Role, Rule};
use crate::domain::run::Run;
use crate::domain::task::{ReportMode, Service, Task};
use crate::domain::text;

/// Linux limits one argument of a program to 128 KiB, and an agent may get its prompt and its rules in the same
/// argument.
const MAX_PROMPT_BYTES: usize = 100_000;
const MAX_RULES_BYTES: usize = 25_000;

/// The largest number of earlier runs that a brief describes.
pub const MAX_EARLIER_RUNS: usize = 3;

/// The text that tells an agent what to do, in Markdown.
#[derive(Debug, Clone, Default)]
pub struct Brief {
    /// What this run is to do. It is empty for an interactive task with no goal.
    pub prompt: String,
    /// The instructions that apply to every run of the task, such as its permissions and how to report. These are
    /// prose, and not the role's rules themselves.
    pub rules: String,
    /// A digest of the rules, without what they say of earlier runs.
    pub rules_fingerprint: String,
}

/// An earlier run of the same task, with the details that the brief gives about it.
pub struct EarlierRun {
    pub run: Run,
    /// The paths that the run changed.
    pub files: Vec<String>,
    /// For each failed check, how it failed and the end of its output.
    pub outputs: Vec<(String, String)>,
}

/// What a brief includes besides the task itself.
#[derive(Default)]
pub struct BriefContext {
    pub earlier: Vec<EarlierRun>,
    /// The change that this run inherits from an earlier run.
    pub carried: Option<CarriedChange>,
    /// The instructions for this round, if the task is a long task.
    pub round: Option<String>,
    /// The notes about the project that the user has accepted.
    pub notes: Vec<String>,
    /// What the task's pull request has received, if the run is to answer that.
    pub feedback: Option<String>,
}

impl Brief {
    /// Writes the brief for one run of a task.
    pub fn of(task: &Task, run: &Run, context: &BriefContext) -> Self {
        let spec = &task.spec;
        let mut prompt = task_paragraphs(task, run);
        if let Some(round) = &context.round {
            prompt.push(round.clone());
        }
        let mut history = history_paragraphs(task, run.start.continued_branch.is_some(), context);
        let message = run.retry.as_ref().and_then(|retry| retry.message.as_ref());
        // Any prompt makes an agent start working. An interactive agent with no goal or message should wait for the
        // user, so its history goes into the rules instead.
        if spec.taken_over.is_some() {
            let task = std::mem::take(&mut prompt).join("\n\n");
            history.insert(
                0,
                format!(
                    "## The task so far\n\nThe developer has taken over, and tells you what to do next.\n\n{task}\n"
                ),
            );
        } else if spec.goal.is_some() || message.is_some() || context.feedback.is_some() || !spec.interactive {
            prompt.append(&mut history);
        }
        if let Some(message) = message {
            prompt.push(format!("## The developer's message for this run\n\n{message}"));
        }
        prompt.extend(context.feedback.clone().filter(|_| spec.taken_over.is_none()));
        let sections = [
            vec![intro(task)],
            done_section(task),
            permissions_section(&task.role),
            tools_section(&task.role),
            host_section(task),
            notes_section(&context.notes),
            budget_section(task),
            reporting_section(task),
        ];
        let mut rules: Vec<_> =
            sections.iter().filter(|lines| !lines.is_empty()).map(|lines| lines.join("\n")).collect();
        let rules_fingerprint = Digest::of(rules.concat().as_bytes()).short();
        if !history.is_empty() {
            rules.push(history.join("\n"));
        }
        Self { prompt: prompt.join("\n\n"), rules: rules.join("\n\n"), rules_fingerprint }
    }

    /// Returns the prompt for a resumed conversation whose rules have changed. An agent keeps the system prompt that its
    /// conversation began with, and newer models refuse a history in which that has changed.
    pub fn prompt_with_new_rules(&self) -> String {
        let request = if self.prompt.is_empty() { "Do nothing yet, and wait for the developer." } else { &self.prompt };
        format!("{}\n\n# Task\n\n{request}", self.new_rules())
    }

    /// Returns the message that replaces the rules of a resumed conversation.
    pub fn new_rules(&self) -> String {
        format!("checkrein's rules have changed. These replace all that it has told you before.\n\n{}", self.rules)
    }

    /// Returns the prompt and the rules as one document.
    pub fn whole(&self) -> String {
        if self.prompt.is_empty() { self.rules.clone() } else { format!("# Task\n\n{}\n\n{}", self.prompt, self.rules) }
    }

    /// Returns a copy that can be passed to a program as an argument.
    pub fn for_launch(&self) -> Self {
        Self {
            prompt: fit_argument(&self.prompt, MAX_PROMPT_BYTES),
            rules: fit_argument(&self.rules, MAX_RULES_BYTES),
            rules_fingerprint: self.rules_fingerprint.clone(),
        }
    }
}

/// Replaces NUL bytes, which an argument cannot hold, and cuts the text at `max_bytes`.
pub fn fit_argument(text: &str, max_bytes: usize) -> String {
    let text = text.replace('\0', " ");
    if text.len() <= max_bytes {
        return text;
    }
    format!("{}\n[cut: `checkrein agent brief` prints all]", &text[..text.floor_char_boundary(max_bytes)])
}

/// Returns the paragraphs that state the task's goal and what the run builds on.
fn task_paragraphs(task: &Task, run: &Run) -> Vec<String> {
    let spec = &task.spec;
    let mut paragraphs = Vec::new();
    if let Some(goal) = &spec.goal {
        paragraphs.push(goal.clone());
    }
    let inputs = spec.inputs.join(", ");
    if !inputs.is_empty() {
        paragraphs.push(format!("Inputs: {inputs}"));
    }
    if let Some(audience) = &spec.audience {
        paragraphs.push(format!("Audience: {audience}"));
    }
    if let Some(stop_when) = &spec.stop_when {
        paragraphs.push(format!("When to stop: {stop_when}"));
    }
    if let Some(branch) = &run.start.continued_branch {
        paragraphs.push(format!(
            "Your working tree is at the tip of the branch {branch}. It has this task's earlier work, and may have commits \
             by other people. Build on those, and do not rewrite them."
        ));
    }
    if !run.start.built_on.is_empty() {
        paragraphs.push(format!(
            "Your working tree already has the changes of {}, which this task comes after.",
            run.start.built_on.join(", ")
        ));
    }
    paragraphs
}

/// Returns the paragraphs about the task's earlier runs, and about the change that this run inherits.
fn history_paragraphs(
    task: &Task,
    continues_branch: bool,
    BriefContext { earlier, carried, round, .. }: &BriefContext,
) -> Vec<String> {
    let mut paragraphs = Vec::new();
    if let Some(last) = earlier.last() {
        paragraphs.push("## Earlier runs of this task".into());
        paragraphs.extend(earlier.iter().map(|run| describe_earlier_run(task, run)));
        // A round inherits the last checkpoint's change, which lacks the work of any failed rounds since.
        let inherits_their_work =
            carried.as_ref().is_some_and(|change| round.is_none() || task.run_id(last.run.number) == change.from);
        if !inherits_their_work && !continues_branch {
            paragraphs.push("This run starts without their changes.".into());
        }
    }
    if let Some(change) = carried {
        paragraphs.push(describe_carried_change(change));
    }
    paragraphs
}

fn describe_earlier_run(task: &Task, EarlierRun { run, files, outputs }: &EarlierRun) -> String {
    let mut lines = vec![format!("{}: {}", task.run_id(run.number), summary::headline(run))];
    if let Some(retry) = &run.retry
        && let Some(message) = &retry.message
    {
        lines.push(format!("- The developer had said: {}", text::shorten(message, 2000)));
    }
    lines.push(format!("- It said: {}", text::shorten(&summary::report_lines(run).join("; "), 2000)));
    if !files.is_empty() {
        lines.push(format!("- It changed: {}", text::short_list(files)));
    }
    let findings = summary::finding_lines_for_agent(run).into_iter().take(20);
    lines.extend(findings.map(|finding| format!("- checkrein found: {}", text::shorten(&finding.text, 500))));
    lines.extend(outputs.iter().map(|(name, end)| format!("- The end of the output of {name}:\n```\n{end}\n```")));
    lines.join("\n")
}

fn describe_carried_change(CarriedChange { from, conflicts, dropped }: &CarriedChange) -> String {
    let mut text = format!("The change of {from} is already in your working tree: go on from it.");
    let conflicts: Vec<_> = conflicts.iter().map(|(path, why)| format!("{path} ({why})")).collect();
    if !conflicts.is_empty() {
        text += &format!(" The project has changed since, so resolve these conflicts first: {}.", conflicts.join(", "));
    }
    if !dropped.is_empty() {
        text += &format!(" These were left out of it: {}.", text::short_list(dropped));
    }
    text
}

fn intro(task: &Task) -> String {
    let supervision = if task.spec.interactive {
        "The developer can type to you."
    } else {
        "Nobody reads along or replies to your messages, so work until you can report."
    };
    let directory = match &*task.spec.dir {
        "" => String::new(),
        dir => format!(" The checks run in its directory `{dir}`. Other paths here start at the project's root."),
    };
    format!(
        "# checkrein\n\nYou work on the task \"{}\" in a sandbox, on a private copy of {}.{directory} {supervision} What you leave in \
         the files is the result; there is no need to commit. checkrein verifies it in a fresh sandbox, without your \
         ignored files or HOME, and the developer then reviews it.",
        task.id,
        task.project.display()
    )
}

/// Lists the conditions under which the task counts as done.
fn done_section(task: &Task) -> Vec<String> {
    let spec = &task.spec;
    let mut lines = Vec::new();
    for deliverable in &spec.deliver {
        lines.push(match &deliverable.contains {
            Some(text) => format!("- You have written `{}`, and it contains {text:?}.", deliverable.path),
            None => format!("- You have written `{}`.", deliverable.path),
        });
    }
    for name in &spec.actions {
        lines.push(format!("- You have asked for the action `{name}`, and it is confirmed."));
    }
    let checks: Vec<_> = spec.checks.iter().filter(|check| !check.hidden).collect();
    for check in &checks {
        lines.push(format!(
            "- `{}` exits 0{}.",
            check.run,
            if check.optional { " (wanted, but optional)" } else { "" }
        ));
    }
    if let Some(setup) = &spec.setup {
        let when = if spec.setup_before_agent().is_some() { "has been run, and runs again" } else { "runs" };
        lines.push(format!("`{setup}` {when} before the checks."));
    }
    for Service { name, run, .. } in &spec.services {
        lines.push(format!(
            "`{run}` is running, and is started again for the checks. Its log is ~/services/{name}.log."
        ));
    }
    if checks.iter().any(|check| check.is_for_agent()) {
        lines.push("`checkrein agent check` runs the checks here and now.".into());
        lines.push(
            "Where a check runs tests, checkrein also runs the old tests on your source and your tests on the old source. \
             Skipping, weakening or special-casing a test does not count as fixing it."
                .into(),
        );
    }
    section("Done means", lines)
}

fn permissions_section(role: &Role) -> Vec<String> {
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

fn tools_section(role: &Role) -> Vec<String> {
    if role.tools.is_empty() {
        return Vec::new();
    }
    let mut lines = vec!["`checkrein agent tool NAME ARG=VALUE…` runs one of these here:".to_owned()];
    lines.extend(role.tools.iter().map(|(name, tool)| format!("- {}", tool.describe(name))));
    section("Tools", lines)
}

fn notes_section(notes: &[String]) -> Vec<String> {
    let mut lines: Vec<_> = notes.iter().map(|note| format!("- {note}")).collect();
    lines.push(
        "`checkrein agent remember TEXT` proposes a lasting fact about this project to the developer, for later runs."
            .into(),
    );
    section("Notes on this project", lines)
}

/// Explains what the agent can have done outside its sandbox: the role's actions, reading the forge, and proposing tasks.
fn host_section(task: &Task) -> Vec<String> {
    let role = &task.role;
    let mut lines = Vec::new();
    if task.can_read_forge() {
        lines.push(
            "`checkrein agent issue N`, `checkrein agent pr [N]` and `checkrein agent ci [N]` print this repository's issues, \
             its pull requests, and the logs of their failed jobs. You have no login for the forge yourself."
                .into(),
        );
    }
    if !role.actions.is_empty() {
        let usage = "`checkrein agent act NAME ARG=VALUE…` has one of these run on the developer's machine. Asking again never repeats it:";
        lines.push(usage.to_owned());
        lines.extend(role.actions.iter().map(|(name, action)| format!("- {}", action.describe(name))));
    }
    if !role.propose.is_empty() {
        lines.push(format!(
            "`checkrein agent propose FILE` proposes a task to the developer, for one of these roles: {}. FILE is TOML, with `id`, `goal`, \
             `role`, and where they help `after = [ids]` of tasks proposed before it, `claims = [paths]`, `[[check]]` with `run`, and `[[deliver]]` with `path`. Keep the file in /tmp.",
            role.propose.join(", ")
        ));
    }
    section("Beyond the sandbox", lines)
}

fn budget_section(task: &Task) -> Vec<String> {
    section("Budget", task.budget().entries().into_iter().map(|(key, limit)| format!("- {key}: {limit}")))
}

fn reporting_section(task: &Task) -> Vec<String> {
    let requirement = match task.spec.report {
        _ if task.spec.open => return Vec::new(),
        _ if task.spec.is_long() => "Report once before you finish, and give `done` a `--next TEXT` too.",
        ReportMode::Required => "Report once before you finish. A run that ends without a report has failed.",
        ReportMode::ExitCode => "Exit status 0 counts as done. A report says more.",
    };
    let lines = [
        requirement,
        "- `checkrein agent report done --summary TEXT` when the work is complete",
        "- `checkrein agent report no-change --reason TEXT` when nothing needed changing",
        "- `checkrein agent report blocked --reason TEXT` when you lack a permission or an answer",
        "- `checkrein agent report gave-up --reason TEXT --next TEXT` when you cannot do it",
        "These are shell commands. If you have checkrein's MCP tools, they do the same. An honest `gave-up` is worth \
         more than a `done` that the checks refute.",
    ];
    let mut lines = Vec::from(lines.map(String::from));
    if let Some(agent) = task.resolved_agent.definition()
        && let Some(advice) = &agent.advice
    {
        lines.push(advice.clone());
    }
    section("How to report", lines)
}

/// Puts a heading before `lines`. A section with no lines stays empty.
fn section(title: &str, lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines = Vec::from_iter(lines);
    if !lines.is_empty() {
        lines.insert(0, format!("## {title}\n"));
    }
    lines
}
