//! What a failed run teaches: its cause, the first step that went wrong, and a patch.

use super::commands::rule::CommandRule;
use super::files::{self, scratch};
use super::hosts::rule::HostRule;
use crate::domain::gate::GateKind;
use crate::domain::lesson::{Cause, Lesson, LessonPatch, RuleList};
use crate::domain::path::RelPath;
use crate::domain::run::{Denial, Ending, Run, Stage, Verdict, verdict};
use crate::domain::task::Task;
use crate::domain::text;

/// What is known of the project apart from the run.
#[derive(Default)]
pub struct Background {
    /// As its manifests suggest.
    pub setup: Option<String>,
    pub test: Option<String>,
    /// Denials that runs have succeeded in spite of.
    pub harmless: Vec<Denial>,
}

pub fn has_failed(run: &Run) -> bool {
    match run.verdict_before_edits() {
        Some(Verdict::Verified) => false,
        Some(Verdict::Unchecked) => matches!(run.stage(), Some(Stage::Discarded | Stage::Undone)),
        _ => !matches!(run.ending(), None | Some(Ending::Killed | Ending::Lost)) && !run.was_disturbed(),
    }
}

/// `None` where there is nothing concrete to mend.
pub fn of(task: &Task, run: &Run, background: &Background) -> Option<Lesson> {
    let lesson = |cause, title: String, first_step: &str, patch| Lesson {
        cause,
        title,
        first_step: plain(first_step),
        patch,
        runs: Vec::new(),
    };
    let reason = Some(run).filter(|run| has_failed(run))?.reason().unwrap_or_default();
    let advise = |cause, title: &str, line: &str| {
        Some(lesson(cause, title.into(), reason, LessonPatch::Instruction(line.into())))
    };
    let objects = |part: &str| run.objections().iter().any(|objection| objection.contains(part));

    if run.verdict() == Some(Verdict::Unchecked) {
        let (title, step) =
            ("unchecked changes are turned down".into(), "the task had no check, so nothing verified its change");
        return Some(lesson(
            Cause::Verification,
            title,
            step,
            LessonPatch::Check(background.test.clone().filter(|_| task.spec.checks.is_empty())?),
        ));
    }
    // An editor's temporary file has another name each time.
    let is_telling = |denial: &&Denial| {
        matches!(denial.kind, GateKind::File | GateKind::Command | GateKind::Network)
            && !background.harmless.contains(denial)
            && !(denial.kind == GateKind::File && scratch::is_temporary(RelPath::new(&denial.subject).name()))
    };
    if let Some(denial) = run.observed.denials.iter().find(is_telling) {
        let (title, patch) = denied(&task.role.name, denial);
        return Some(lesson(Cause::Permission, title, &format!("denied {denial}"), patch));
    }
    if let Some((key, limit)) = twice_the_budget(task, reason) {
        let (role, title) = (task.role.name.clone(), format!("runs of the role {} pass budget.{key}", task.role.name));
        return Some(lesson(Cause::Process, title, reason, LessonPatch::Budget { role, key: key.into(), limit }));
    }
    if let Some(setup) = background.setup.clone().filter(|_| reason.contains(verdict::NO_SETUP)) {
        return Some(lesson(
            Cause::State,
            "the checks run without the dependencies that a change adds".into(),
            reason,
            LessonPatch::Setup(setup),
        ));
    }
    let missing = run.findings().deliverables.iter().find(|it| it.problem.is_some() && !it.is_action);
    let failed = run.findings().checks.iter().filter(|check| check.failure.is_some() && !check.optional);
    let failed = failed.filter_map(|result| task.spec.checks.iter().find(|check| check.name == result.name)).next();
    match (run.ending()?, missing, failed) {
        (Ending::Looping, ..) => advise(
            Cause::Process,
            "the agent repeats a step that fails",
            "When a step fails twice in the same way, do not repeat it: find the cause, or report `blocked`.",
        ),
        (Ending::OverBudget, ..) if reason.contains("used up budget.") => advise(
            Cause::Process,
            "tasks pass their own budgets",
            "Work in small steps, and report with `--next` before the budget in your brief runs out.",
        ),
        (Ending::NoReport, ..) => advise(
            Cause::Prompt,
            "the agent ends without a report",
            "End every task with `checkrein agent report`, whatever its outcome.",
        ),
        _ if objects("conflict's markers") => advise(
            Cause::State,
            "conflicts are left unsettled",
            "Before anything else, search the tree for `<<<<<<<`, and settle each conflict.",
        ),
        _ if objects(verdict::EMPTY_HANDED) => advise(
            Cause::Prompt,
            "the agent says done, and has changed nothing",
            "If nothing needs changing, report `no-change` with the reason, and not `done`.",
        ),
        _ if objects("its evidence names no file") => advise(
            Cause::Prompt,
            "features are marked with no evidence",
            "For a feature with no check, make a file that shows it working, and add its path to `evidence`.",
        ),
        _ if objects("the feature ") => advise(
            Cause::Prompt,
            "rounds break the rules of the feature list",
            "In the feature list, only set `passes` to true and add to `evidence`.",
        ),
        (_, Some(it), _) => advise(
            Cause::Prompt,
            &format!("{} is not delivered", plain(&it.path)),
            &format!("Where a task names `{}`, write that very path.", plain(&it.path)),
        ),
        (.., Some(check)) => advise(
            Cause::Verification,
            &format!("the agent says done while `{}` fails", plain(&check.run)),
            &format!("Run `{}`, and see it pass, before you report done.", plain(&check.run)),
        ),
        _ => None,
    }
}

/// Only a default is widened. A rule that forbids, and the developer's own no, are explained to the agent instead.
fn denied(role: &str, denial: &Denial) -> (String, LessonPatch) {
    let (by, is_refused) = (
        |key: &str| denial.rule.starts_with(key),
        denial.reason.as_ref().is_some_and(|it| it.starts_with("the developer")),
    );
    let words = shell_words::split(&denial.subject).unwrap_or_default();
    let is_verb = |word: &&String| {
        word.starts_with(char::is_alphabetic) && word.chars().all(|c| c.is_ascii_lowercase() || c == '-')
    };
    let command =
        text::command_line(&words.first().into_iter().chain(words.get(1).filter(is_verb)).collect::<Vec<_>>());
    let (what, widening) = match denial.kind {
        GateKind::File => {
            let pattern: String = denial
                .subject
                .chars()
                .flat_map(|c| "*?[]{}\\".contains(c).then_some('\\').into_iter().chain([c]))
                .collect();
            let pattern =
                Some(format!("/{pattern}")).filter(|it| by("files.write") && files::pattern_flaw(it).is_none());
            (format!("change `{}`", plain(&denial.subject)), pattern.map(|it| (RuleList::Write, it)))
        }
        GateKind::Network => {
            let host = Some(denial.subject.clone())
                .filter(|it| by("network.default") && HostRule::parse(it).is_ok_and(|it| !it.names_addresses()));
            (format!("connect to `{}`", plain(&denial.subject)), host.map(|it| (RuleList::Hosts, it)))
        }
        _ => {
            let rule = Some(command.clone()).filter(|it| by("commands.default") && CommandRule::parse(it).is_ok());
            (format!("run `{}`", plain(&command)), rule.map(|it| (RuleList::Commands, it)))
        }
    };
    let patch = match widening.filter(|(_, rule)| !is_refused && plain(rule) == *rule) {
        Some((list, rule)) => LessonPatch::Allow { role: role.into(), list, rule },
        None => {
            LessonPatch::Instruction(format!("Do not {what}. If a task cannot be done without that, report `blocked`."))
        }
    };
    (format!("runs of the role {role} may not {what}"), patch)
}

/// For a limit that is the role's, and not the task's own.
fn twice_the_budget(task: &Task, reason: &str) -> Option<(&'static str, String)> {
    let (own, role) = (task.spec.budget.listed(), task.role.budget);
    let seconds = |limit: Option<std::time::Duration>| {
        Some(text::duration(std::time::Duration::from_secs(limit?.as_secs().max(1) * 2)))
    };
    let count = |limit: Option<u64>| Some(limit?.saturating_mul(2).to_string());
    let twice = [
        ("time", seconds(role.time)),
        ("idle", seconds(role.idle)),
        ("model_calls", count(role.model_calls)),
        ("tokens", count(role.tokens)),
        ("cost", role.cost.map(|cost| text::dollars(cost * 2.0))),
    ];
    let (key, limit) = twice.into_iter().find(|(key, _)| reason.contains(&format!("budget.{key}, ")))?;
    limit.filter(|_| own.iter().all(|(set, _)| *set != key)).map(|limit| (key, limit))
}

/// It may be an agent's text, and may end up in a file that every agent reads.
fn plain(words: &str) -> String {
    text::visible(&text::shorten(words, 300))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_default_is_widened() {
        let patch = |kind, subject: &str, rule: &str, reason: Option<&str>| match denied(
            "own",
            &Denial { kind, subject: subject.into(), rule: rule.into(), reason: reason.map(Into::into) },
        )
        .1
        {
            LessonPatch::Allow { rule, .. } => Some(rule),
            _ => None,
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
