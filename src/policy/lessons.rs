//! Derives a lesson from a failed run: the cause, the first thing that went wrong, and a *patch*, which is an edit of
//! the project's `AGENTS.md` or `.checkrein/` files that should prevent it.

use super::commands::rule::CommandRule;
use super::files::{self, scratch};
use super::hosts::rule::HostRule;
use crate::domain::gate::GateKind;
use crate::domain::lesson::{Lesson, LessonCause, LessonPatch, RuleList};
use crate::domain::path::RelPath;
use crate::domain::run::{Denial, Ending, Run, Stage, Verdict, verdict};
use crate::domain::task::Task;
use crate::domain::text;

/// Facts about the project that a lesson needs, and that the failed run does not hold.
#[derive(Default)]
pub struct LessonContext {
    /// The setup command that the project's manifests suggest.
    pub setup: Option<String>,
    /// The test command that the project's manifests suggest.
    pub test: Option<String>,
    /// Denials that other runs also met and succeeded anyway, which therefore do not explain a failure.
    pub harmless_denials: Vec<Denial>,
}

/// Returns whether a run counts as a failure to learn from. An unchecked change counts only if the user discarded or
/// undid it. A run does not count if it was killed or lost, or if a change on the host disturbed it.
pub fn has_failed(run: &Run) -> bool {
    match run.verdict_before_edits() {
        Some(Verdict::Verified) => false,
        Some(Verdict::Rejected) if run.is_blameless() => false,
        Some(Verdict::Unchecked) => matches!(run.stage(), Some(Stage::Discarded | Stage::Undone)),
        _ => !matches!(run.ending(), None | Some(Ending::Killed | Ending::Lost)) && !run.was_disturbed(),
    }
}

/// Returns the lesson of one run, or `None` if the run did not fail or there is nothing concrete to fix.
pub fn from_run(task: &Task, run: &Run, context: &LessonContext) -> Option<Lesson> {
    let lesson = |cause, title: String, first_failure: &str, patch| Lesson {
        cause,
        title,
        first_failure: sanitize(first_failure),
        patch,
        runs: Vec::new(),
    };
    if !has_failed(run) {
        return None;
    }
    let reason = run.reason().unwrap_or_default();
    // Builds a lesson whose patch is a line of advice in AGENTS.md.
    let advise = |cause, title: &str, line: &str| {
        Some(lesson(cause, title.into(), reason, LessonPatch::Instruction(line.into())))
    };
    let has_objection = |part: &str| run.objections().iter().any(|objection| objection.contains(part));

    if run.verdict() == Some(Verdict::Unchecked) {
        let check = context.test.clone().filter(|_| task.spec.checks.is_empty())?;
        let title = "unchecked changes are turned down".into();
        let first_failure = "the task had no check, so nothing verified its change";
        return Some(lesson(LessonCause::Verification, title, first_failure, LessonPatch::Check(check)));
    }
    // A denied write to an editor's temporary file is skipped, because that file has a different name each time.
    let explains_failure = |denial: &&Denial| {
        matches!(denial.kind, GateKind::File | GateKind::Command | GateKind::Network)
            && !context.harmless_denials.contains(denial)
            && !(denial.kind == GateKind::File && scratch::is_temporary(RelPath::new(&denial.subject).name()))
    };
    if let Some(denial) = run.observed.denials.iter().find(explains_failure) {
        let (title, patch) = denial_lesson(&task.role.name, denial);
        return Some(lesson(LessonCause::Permission, title, &format!("denied {denial}"), patch));
    }
    if let Some((key, limit)) = doubled_role_budget(task, reason) {
        let role = task.role.name.clone();
        let title = format!("runs of the role {role} pass budget.{key}");
        return Some(lesson(LessonCause::Process, title, reason, LessonPatch::Budget { role, key: key.into(), limit }));
    }
    if reason.contains(verdict::NO_SETUP_REASON)
        && let Some(setup) = context.setup.clone()
    {
        return Some(lesson(
            LessonCause::State,
            "the checks run without the dependencies that a change adds".into(),
            reason,
            LessonPatch::Setup(setup),
        ));
    }
    let missing = run.findings().deliverables.iter().find(|result| result.problem.is_some() && !result.is_action);
    let failed =
        run.findings().checks.iter().filter(|check| check.failure.is_some() && !check.optional && !check.hidden);
    let failed = failed.filter_map(|result| task.spec.checks.iter().find(|check| check.name == result.name)).next();
    match (run.ending()?, missing, failed) {
        (Ending::Looping, ..) => advise(
            LessonCause::Process,
            "the agent repeats a step that fails",
            "When a step fails twice in the same way, do not repeat it: find the cause, or report `blocked`.",
        ),
        (Ending::OverBudget, ..) if reason.contains("used up budget.") => advise(
            LessonCause::Process,
            "tasks pass their own budgets",
            "Work in small steps, and report with `--next` before the budget in your brief runs out.",
        ),
        (Ending::NoReport, ..) => advise(
            LessonCause::Prompt,
            "the agent ends without a report",
            "End every task with `checkrein agent report`, whatever its outcome.",
        ),
        _ if has_objection("conflict's markers") => advise(
            LessonCause::State,
            "conflicts are left unsettled",
            "Before anything else, search the tree for `<<<<<<<`, and settle each conflict.",
        ),
        _ if has_objection(verdict::EMPTY_CHANGE_REASON) => advise(
            LessonCause::Prompt,
            "the agent says done, and has changed nothing",
            "If nothing needs changing, report `no-change` with the reason, and not `done`.",
        ),
        _ if has_objection("its evidence names no file") => advise(
            LessonCause::Prompt,
            "features are marked with no evidence",
            "For a feature with no check, make a file that shows it working, and add its path to `evidence`.",
        ),
        _ if has_objection("the feature ") => advise(
            LessonCause::Prompt,
            "rounds break the rules of the feature list",
            "In the feature list, only set `passes` to true and add to `evidence`.",
        ),
        (_, Some(deliverable), _) => advise(
            LessonCause::Prompt,
            &format!("{} is not delivered", sanitize(&deliverable.path)),
            &format!("Where a task names `{}`, write that very path.", sanitize(&deliverable.path)),
        ),
        (.., Some(check)) => advise(
            LessonCause::Verification,
            &format!("the agent says done while `{}` fails", sanitize(&check.run)),
            &format!("Run `{}`, and see it pass, before you report done.", sanitize(&check.run)),
        ),
        _ => None,
    }
}

/// Returns the title and the patch of a lesson about a denial.
///
/// The patch allows what was denied only if the role's default denied it. If an explicit rule or the user denied it,
/// the patch tells agents not to try.
fn denial_lesson(role: &str, denial: &Denial) -> (String, LessonPatch) {
    let (operation, list, rule) = match denial.kind {
        GateKind::File => {
            (format!("change `{}`", sanitize(&denial.subject)), RuleList::Write, rule_allowing_write(denial))
        }
        GateKind::Network => {
            (format!("connect to `{}`", sanitize(&denial.subject)), RuleList::Hosts, rule_allowing_host(denial))
        }
        _ => {
            let command = program_and_subcommand(&denial.subject);
            let operation = format!("run `{}`", sanitize(&command));
            let can_allow = denial.rule.starts_with("commands.default") && CommandRule::parse(&command).is_ok();
            (operation, RuleList::Commands, can_allow.then_some(command))
        }
    };
    let is_denied_by_user = denial.reason.as_ref().is_some_and(|reason| reason.starts_with("the developer"));
    let patch = match rule {
        // A rule that is very long or has control characters is never written to a role.
        Some(rule) if !is_denied_by_user && sanitize(&rule) == rule => {
            LessonPatch::Allow { role: role.into(), list, rule }
        }
        _ => LessonPatch::Instruction(format!(
            "Do not {operation}. If a task cannot be done without that, report `blocked`."
        )),
    };
    (format!("runs of the role {role} may not {operation}"), patch)
}

/// Returns a pattern that matches exactly the denied path, if the write was denied only because `files.write` lacks it.
fn rule_allowing_write(denial: &Denial) -> Option<String> {
    let mut pattern = String::from("/");
    for character in denial.subject.chars() {
        if "*?[]{}\\".contains(character) {
            pattern.push('\\');
        }
        pattern.push(character);
    }
    let can_allow = denial.rule.starts_with("files.write") && files::pattern_error(&pattern).is_none();
    can_allow.then_some(pattern)
}

/// Returns a rule for the denied host, if the role's default denied it. An IP address never gets such a rule.
fn rule_allowing_host(denial: &Denial) -> Option<String> {
    let is_host_name = HostRule::parse(&denial.subject).is_ok_and(|rule| !rule.names_addresses());
    let can_allow = denial.rule.starts_with("network.default") && is_host_name;
    can_allow.then(|| denial.subject.clone())
}

/// Returns whether the run's lesson may be one of the project's commands, which [`LessonContext`] supplies.
pub fn may_need_commands(run: &Run) -> bool {
    run.verdict() == Some(Verdict::Unchecked) || run.reason().unwrap_or_default().contains(verdict::NO_SETUP_REASON)
}

/// Shortens a command line to its program and its subcommand, if it has one: `git log -p` becomes `git log`.
fn program_and_subcommand(command_line: &str) -> String {
    let words = shell_words::split(command_line).unwrap_or_default();
    let is_subcommand = |word: &String| {
        word.starts_with(char::is_alphabetic) && word.chars().all(|c| c.is_ascii_lowercase() || c == '-')
    };
    let length = if words.get(1).is_some_and(is_subcommand) { 2 } else { 1 };
    text::command_line(&words.iter().take(length).collect::<Vec<_>>())
}

/// If `reason` says that the run used up a budget of its role, returns that budget's key and twice its value. Returns
/// `None` if the task set the budget itself, because a patch to the role would not help.
fn doubled_role_budget(task: &Task, reason: &str) -> Option<(&'static str, String)> {
    let role = task.role.budget;
    let seconds = |limit: Option<std::time::Duration>| {
        Some(text::duration(std::time::Duration::from_secs(limit?.as_secs().max(1) * 2)))
    };
    let count = |limit: Option<u64>| Some(limit?.saturating_mul(2).to_string());
    let doubled = [
        ("time", seconds(role.time)),
        ("idle", seconds(role.idle)),
        ("model_calls", count(role.model_calls)),
        ("tokens", count(role.tokens)),
        ("cost", role.cost.map(|cost| text::dollars(cost * 2.0))),
    ];
    let (key, limit) = doubled.into_iter().find(|(key, _)| reason.contains(&format!("budget.{key}, ")))?;
    let is_set_by_task = task.spec.budget.entries().iter().any(|(task_key, _)| *task_key == key);
    if is_set_by_task {
        return None;
    }
    Some((key, limit?))
}

/// Shortens text and makes its control characters visible. The text may come from an agent, and may end up in a file
/// that every agent reads.
fn sanitize(words: &str) -> String {
    text::escape_invisible(&text::shorten(words, 300))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lesson_allows_only_what_a_default_denied() {
        let patch = |kind, subject: &str, rule: &str, reason: Option<&str>| {
            let denial = Denial { kind, subject: subject.into(), rule: rule.into(), reason: reason.map(Into::into) };
            match denial_lesson("own", &denial) {
                (_, LessonPatch::Allow { rule, .. }) => Some(rule),
                _ => None,
            }
        };
        assert_eq!(
            patch(GateKind::File, "pages/[id]*.tsx", "files.write [\"src\"] (own)", None).unwrap(),
            r"/pages/\[id\]\*.tsx"
        );
        assert_eq!(patch(GateKind::Command, "git log -p", "commands.default \"deny\" (own)", None).unwrap(), "git log");
        assert_eq!(
            patch(GateKind::Network, "a.example:443", "network.default \"ask\" (own)", Some("nobody answered"))
                .unwrap(),
            "a.example:443"
        );
        for (kind, subject, rule, reason) in [
            (GateKind::File, "tests/a", "files.protect \"tests\" (own)", None),
            (GateKind::File, "a\nb", "files.write [] (own)", None),
            (GateKind::Command, "sudo make", "commands.deny \"sudo\" (own)", None),
            (GateKind::Network, "a.example:443", "network.default \"ask\" (own)", Some("the developer said no")),
            (GateKind::Network, "10.0.0.1:80", "the rule against local and private addresses", None),
        ] {
            assert_eq!(patch(kind, subject, rule, reason), None, "{subject}");
        }
    }
}
