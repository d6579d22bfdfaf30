//! The last part of `checkrein init`: tries what it has written, falls back to other commands, and explains a failure.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use super::{InitSession, ask};
use crate::cli::output;
use crate::cli::setup::doctor;
use crate::domain::text;
use crate::engine::init::trial::{self, TrialResult, TrialStep};
use crate::engine::init::{GrantOffer, RoleGrant};
use crate::error::Result;
use crate::workspace::toolchains::detect::DetectedToolchain;

const SHOWN_OUTPUT_LINES: usize = 30;
/// How many other commands are tried for one ecosystem.
const MAX_FALLBACKS: usize = 4;
/// How often a log, which is not a terminal, is told that a command is still running.
const REMINDER_INTERVAL: Duration = Duration::from_secs(30);

impl InitSession {
    /// Tries the setup and the checks, and corrects the written files where it can. Returns whether a task that changes
    /// nothing would now be verified.
    pub(super) fn prove(&mut self) -> Result<bool> {
        output::line("")?;
        output::line("Trying them in a sandbox. Ctrl-C skips this, and keeps the files.")?;
        let mut result = self.run_trial(None)?;
        while !result.steps().all(TrialStep::has_passed) && self.offer_denied_hosts(&result)? {
            result = self.run_trial(None)?;
        }
        if !result.works() {
            print_failures(&result)?;
            if self.fall_back(&result)? {
                // One toolchain has just been tried alone, exactly as it is now written.
                result = match self.last_fallback.take() {
                    Some(last) if self.setup.toolchains.len() == 1 => last,
                    _ => self.run_trial(None)?,
                };
            }
        }
        let red: Vec<_> = result.checks.iter().filter(|check| check.is_red()).collect();
        if result.works() && !red.is_empty() {
            print_failures(&result)?;
        }
        if !result.works() || !red.is_empty() || !result.rewritten.is_empty() {
            self.print_likely_fixes(&result)?;
        }
        if !red.is_empty() {
            self.offer_known_failures(&red)?;
        }
        Ok(result.works() && result.rewritten.is_empty() && (red.is_empty() || self.setup.allows_known_failures))
    }

    /// Runs one trial, and prints a line for each of its commands.
    fn run_trial(&self, toolchain: Option<&DetectedToolchain>) -> Result<TrialResult> {
        let mut progress = ProgressLine::default();
        let result = doctor::with_apparmor_fix(|| {
            trial::run(&self.paths, &self.library.project, toolchain, |activity| progress.show(activity))
        });
        progress.clear();
        let result = result?;
        for step in result.steps() {
            output::line(format_args!("  {}", describe(step)))?;
        }
        Ok(result)
    }

    /// Offers each host that the trial wanted. Returns whether the user allowed any.
    fn offer_denied_hosts(&mut self, result: &TrialResult) -> Result<bool> {
        let mut has_granted = false;
        for host in result.denied_hosts() {
            let grant = RoleGrant::Host(host.clone());
            if self.takes_defaults || self.declined.contains(&grant) || self.setup.grants.contains(&grant) {
                continue;
            }
            has_granted |= self.offer(&GrantOffer {
                question: format!("Allow {host}, which the commands tried to reach?"),
                if_yes: "tasks and checks reach it without asking, and can send it anything".into(),
                if_no: "a run asks you for it, and its checks cannot reach it otherwise".into(),
                is_safe: false,
                grants: vec![grant],
            })?;
        }
        if has_granted {
            self.write()?;
        }
        Ok(has_granted)
    }

    /// Looks for commands that work, for each ecosystem whose commands have not. Returns whether any were found.
    fn fall_back(&mut self, failed: &TrialResult) -> Result<bool> {
        // Other commands would only run out of time again.
        if failed.steps().any(|step| step.result.exit_code.is_none()) {
            return Ok(false);
        }
        let mut has_changed = false;
        for index in 0..self.setup.toolchains.len() {
            let current = self.setup.toolchains[index].clone();
            let test = current.test.as_ref().map(|test| current.line(test));
            let has_worked = match &test {
                Some(test) => failed.checks.iter().any(|check| check.command == *test && check.works()),
                None => !failed.has_setup_failed(),
            };
            if has_worked {
                continue;
            }
            for candidate in self.candidates(index, failed.has_setup_failed()) {
                let without = if candidate.setup.is_none() { ", with no set-up" } else { "" };
                output::line("")?;
                output::line(format_args!("Trying {}{without}.", candidate.name))?;
                let result = self.run_trial(Some(&candidate))?;
                if result.works() {
                    has_changed |= candidate != current;
                    self.setup.toolchains[index] = candidate;
                    self.last_fallback = Some(result);
                    break;
                }
            }
        }
        if has_changed {
            self.write()?;
            output::line("")?;
            output::line("That works, so the project's defaults now have:")?;
            super::print_commands(&self.setup, None)?;
            if self.setup.toolchains.iter().any(|toolchain| toolchain.setup.is_none()) && failed.has_setup_failed() {
                output::line(
                    "Without a set-up, the checks have only the dependencies that are installed on this machine.",
                )?;
            }
        }
        Ok(has_changed)
    }

    /// Returns what else to try for one ecosystem, best first.
    fn candidates(&self, index: usize, has_setup_failed: bool) -> Vec<DetectedToolchain> {
        let current = &self.setup.toolchains[index];
        let mut candidates = Vec::new();
        if has_setup_failed && self.setup.toolchains.len() > 1 {
            // It may have been another ecosystem's setup that failed.
            candidates.push(current.clone());
        }
        if has_setup_failed && current.setup.is_some() && current.test.is_some() && current.missing_program.is_none() {
            candidates.push(DetectedToolchain { setup: None, ..current.clone() });
        }
        let others = self.survey.alternatives[index].iter().skip(1);
        candidates.extend(others.filter(|other| other.missing_program.is_none() && other.test.is_some()).cloned());
        candidates.truncate(MAX_FALLBACKS);
        candidates
    }

    fn print_likely_fixes(&self, result: &TrialResult) -> Result<()> {
        let role = ".checkrein/roles/coder.toml";
        let mut fixes = Vec::new();
        if !result.works() {
            for program in
                self.survey.alternatives.iter().flatten().filter_map(|toolchain| toolchain.missing_program.as_ref())
            {
                fixes.push(format!("{program} is not installed, or is not on your PATH. Install it"));
            }
        }
        fixes.extend(result.notes.iter().cloned());
        let has_known_cause = !fixes.is_empty() || !result.denials.is_empty();
        let has_failed = !result.steps().all(TrialStep::has_passed);
        let declined = self.declined.iter().filter(|_| has_failed).map(RoleGrant::entry);
        let (declined_files, declined_others): (Vec<_>, Vec<_>) =
            declined.filter(|(key, _)| !key.starts_with("network")).partition(|(key, _)| *key == "files.host");
        let advise = |(key, entry)| format!("if the commands need {entry}, add it to {key} in {role}");
        // A tool that lacks its settings goes to its default registry, so a denied host may be only a symptom.
        fixes.extend(declined_files.into_iter().map(advise));
        let hosts = result.denied_hosts();
        for host in &hosts {
            fixes.push(format!("it could not reach {host}; add \"{host}\" to network.allow in {role}"));
        }
        for denial in result.denials.iter().filter(|denial| !hosts.contains(&denial.subject)) {
            fixes.push(format!("checkrein denied {denial}"));
        }
        if !result.rewritten.is_empty() {
            let files = text::short_list(&result.rewritten);
            fixes.push(format!("the commands rewrote {files}, so no change can be verified; commit what they write, or use their checking mode"));
        }
        for step in result.steps().filter(|step| !step.has_passed()) {
            let command = text::shorten(&step.command, 80);
            if step.result.tests.is_some_and(|tests| tests.passed + tests.failed == 0) {
                fixes.push(format!(
                    "`{command}` found no tests; put the command that you use in .checkrein/project.toml"
                ));
            } else if step.result.exit_code == Some(127) && !has_known_cause {
                fixes.push(format!(
                    "`{command}` needs a program that is not installed; install the project's dependencies"
                ));
            }
        }
        fixes.extend(declined_others.into_iter().map(advise));
        if has_failed && self.setup.toolchains.iter().filter(|toolchain| !toolchain.subdirectory.is_empty()).count() > 1
        {
            fixes.push("to work on one package only, remove .checkrein/ and run `checkrein init --dir DIR`".into());
        }
        if fixes.is_empty() && !result.works() {
            fixes.push(
                "run that command in your own shell. If it fails there too, correct it in .checkrein/project.toml. If it \
                 passes, it may need a build step in the set-up, or one of your variables (env) or a local server \
                 (network.ports) in the role"
                    .into(),
            );
        }
        if !fixes.is_empty() {
            output::line("")?;
            output::line("Likely fix:")?;
            fixes.dedup();
            for fix in fixes {
                output::line(format_args!("  - {fix}."))?;
            }
            output::line("  After an edit in .checkrein/, run `checkrein trust`.")?;
        }
        Ok(())
    }

    fn offer_known_failures(&mut self, red: &[&TrialStep]) -> Result<()> {
        let failed: Vec<_> = red.iter().flat_map(|check| &check.failed_tests).collect();
        let offer = GrantOffer {
            question: format!(
                "These tests fail already: {}. Set known_failures = \"allow\"?",
                text::short_list(&failed)
            ),
            if_yes: "a change is verified if it adds no failure".into(),
            if_no: "every change is rejected until they pass. You can add that line to .checkrein/project.toml later"
                .into(),
            is_safe: false,
            grants: Vec::new(),
        };
        if ask(&offer, self.takes_defaults)? {
            self.setup.allows_known_failures = true;
            self.write()?;
        }
        Ok(())
    }
}

fn describe(step: &TrialStep) -> String {
    let result = &step.result;
    let tests = match result.tests {
        Some(tests) if tests.passed + tests.failed == 0 => ", no tests found".into(),
        Some(tests) if tests.failed > 0 => {
            format!(", {} of {} fail", tests.failed, text::count(tests.passed + tests.failed, "test"))
        }
        Some(tests) if tests.skipped > 0 => {
            format!(", {}, {} skipped", text::count(tests.passed, "test"), tests.skipped)
        }
        Some(tests) => format!(", {}", text::count(tests.passed, "test")),
        None if step.has_passed() && result.name != "setup" => ", no test report".into(),
        None => String::new(),
    };
    format!(
        "{} {}: {} ({}){tests}",
        if step.has_passed() { "✓" } else { "✗" },
        text::shorten(&step.command, 100),
        result.failure.as_deref().unwrap_or("passed"),
        text::duration(Duration::from_millis(result.millis)),
    )
}

/// Prints the end of the output of each command that did not pass.
fn print_failures(result: &TrialResult) -> Result<()> {
    for step in result.steps().filter(|step| !step.has_passed() && !step.output.trim().is_empty()) {
        output::line("")?;
        output::line(format_args!("The end of what `{}` printed:", text::shorten(&step.command, 60)))?;
        for line in text::last_lines(&step.output, SHOWN_OUTPUT_LINES).lines() {
            output::line(format!("  | {}", text::shorten(&line.replace('\t', "    "), 400)).trim_end())?;
        }
    }
    Ok(())
}

/// Shows on standard error what a trial is doing. On a terminal that is one line with a clock.
#[derive(Default)]
struct ProgressLine {
    /// The current activity, and when it began.
    activity: Option<(String, Instant)>,
    printed_at: Option<Instant>,
}

impl ProgressLine {
    fn show(&mut self, activity: &str) {
        if self.activity.as_ref().is_some_and(|(current, _)| current != activity) {
            *self = Self::default();
        }
        let (_, started_at) = self.activity.get_or_insert_with(|| (activity.into(), Instant::now()));
        let is_terminal = io::stderr().is_terminal();
        let interval = if is_terminal { Duration::from_secs(1) } else { REMINDER_INTERVAL };
        if self.printed_at.is_some_and(|time| time.elapsed() < interval) {
            return;
        }
        let line =
            format!("  {} ({}s)", text::shorten(&text::escape_invisible(activity), 60), started_at.elapsed().as_secs());
        let _ = if is_terminal { write!(io::stderr(), "\r\x1b[K{line}") } else { writeln!(io::stderr(), "{line}") };
        self.printed_at = Some(Instant::now());
    }

    fn clear(&self) {
        if io::stderr().is_terminal() {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}
