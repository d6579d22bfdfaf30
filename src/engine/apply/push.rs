//! Pushes a run's branch and opens its pull request. Both need the user's own session, so they run in the user's
//! command and not in a runner.

use std::process::{Command, Stdio};

use super::changes;
use crate::config::settings::Settings;
use crate::domain::event::Event;
use crate::domain::review::{Branch, FlagKind};
use crate::domain::run::Run;
use crate::domain::task::Task;
use crate::domain::text;
use crate::engine::evidence::{audit, report};
use crate::engine::ipc::wake;
use crate::engine::{Engine, evidence, runs};
use crate::error::{Error, ErrorContext, Result};
use crate::os::process::memory_file;
use crate::policy::environment::without_credentials;
use crate::secrets::masker;
use crate::terminal::plain::PlainText;

const MAX_OUTPUT_BYTES: usize = 4000;

/// Runs git and the pull-request command for one task.
pub struct BranchPusher<'a> {
    pub engine: &'a Engine,
    pub task: &'a Task,
    /// Whether git and ssh may ask for a password on the terminal.
    pub may_prompt: bool,
}

impl BranchPusher<'_> {
    /// Pushes the branch without forcing, then runs the pull-request command unless that has succeeded before. This is
    /// safe to repeat.
    pub fn push(&self, run: &Run) -> Result<Branch> {
        let mut branch =
            run.branch().cloned().ok_or_else(|| Error::refused("the run has not been committed to a branch"))?;
        let name = branch.name.clone();
        let commit = branch.commit.clone();
        let full_ref = format!("refs/heads/{}", branch.name);
        let not_pushed = |why: &str| Error::refused(format!("the branch {name} was created but not pushed: {why}"));
        let change = changes::load(&self.engine.blobs(), branch.change)?;
        let is_on_branch = |path: &String| change.files.iter().any(|file| file.path.to_string() == *path);
        if let Some(flag) = run
            .flags()
            .iter()
            .find(|flag| flag.kind == FlagKind::Secret && is_on_branch(&flag.path) && !run.is_forced())
        {
            return Err(not_pushed(&flag.to_string()).hint("if that is not a secret, --force pushes it"));
        }

        let remote = self.remote(&name).ok_or_else(|| {
            not_pushed("git has no default remote for it").hint("add one called origin, or set remote.pushDefault")
        })?;
        self.git(&["push", "--quiet", "--set-upstream", "--", &remote, &format!("{full_ref}:{full_ref}")])
            .map_err(|why| not_pushed(&why).hint("the same command tries again"))?;
        let address = self.git(&["remote", "get-url", "--push", "--", &remote]).unwrap_or_else(|_| remote.clone());
        let listed = self.git(&["ls-remote", "--", &address, &full_ref]);
        let remote = without_credentials(&remote);
        if !listed.as_ref().is_ok_and(|listed| listed.lines().any(|line| line == format!("{commit}\t{full_ref}"))) {
            let why = listed.err().unwrap_or_else(|| format!("the remote does not have {commit:.10} there"));
            return Err(Error::refused(format!("the push of {name} to {remote} could not be confirmed: {why}")));
        }
        branch.pushed_to = Some(remote.clone());
        self.record(run, &branch, Event::Pushed { remote, branch: name, commit })?;

        let settings = Settings::load(&self.engine.paths)?;
        if branch.pull_request.is_none()
            && let Some(line) = settings.pull_request
        {
            self.open_pull_request(run, &mut branch, &line)?;
        }
        Ok(branch)
    }

    /// Returns the remote that git would push the branch to.
    fn remote(&self, branch: &str) -> Option<String> {
        let keys =
            [format!("branch.{branch}.pushRemote"), "remote.pushDefault".into(), format!("branch.{branch}.remote")];
        keys.iter().find_map(|key| self.git(&["config", "--get", key]).ok()).or_else(|| {
            let remotes = self.git(&["remote"]).ok()?;
            remotes.lines().find(|name| *name == "origin" || remotes.lines().count() == 1).map(Into::into)
        })
    }

    fn open_pull_request(&self, run: &Run, branch: &mut Branch, line: &str) -> Result<()> {
        let engine = self.engine;
        let run = self.engine.store.run(run.key)?;
        let change = changes::load(&engine.blobs(), branch.change)?;
        let audit = audit::check_stored_run(engine, self.task, &run)?;
        let report = report::markdown(engine, self.task, &run, &change, &audit);
        let subjects = self.git(&["log", "--reverse", "--format=%s", &format!("{}..{}", branch.onto, branch.commit)]);
        let run_command = || {
            let file = tempfile::Builder::new().prefix("report-").suffix(".md").tempfile()?;
            std::fs::write(&file, &report)?;
            let mut command = self.command("/bin/sh");
            command.args(["-c", line]).stdin(memory_file(report.as_bytes())?).env("CHECKREIN_REPORT", file.path());
            command.env("CHECKREIN_BRANCH", &branch.name).env("CHECKREIN_TASK", &self.task.id);
            command
                .env("CHECKREIN_TITLE", subjects.unwrap_or_default().lines().next().unwrap_or(&self.task.id))
                .output()
        };
        let finished = run_command().cannot("run the pull-request command")?;
        let printed =
            if finished.status.success() { finished.stdout } else { [finished.stdout, finished.stderr].concat() };
        let output = text::abridge(&masker().mask_text(PlainText::convert(&printed).trim()), MAX_OUTPUT_BYTES);
        branch.pull_request = finished.status.success().then(|| output.clone());
        self.record(&run, branch, Event::PullRequest { exit_code: finished.status.code(), output: output.clone() })?;
        if !finished.status.success() {
            let message =
                format!("{} is pushed, but the pull-request command failed: {}", branch.name, one_line(&output));
            return Err(Error::refused(message).hint("the same command tries again"));
        }
        Ok(())
    }

    fn record(&self, run: &Run, branch: &Branch, event: Event) -> Result<()> {
        let Engine { paths, store } = self.engine;
        let update = |run: &mut Run| run.update_branch(branch);
        store.transaction(|| {
            evidence::record(store, run.key, event)?;
            runs::update(store, run.key, update)
        })?;
        wake::announce_change(paths);
        Ok(())
    }

    /// Runs git in the project. Returns its output, or its masked error message.
    fn git(&self, arguments: &[&str]) -> std::result::Result<String, String> {
        let finished =
            self.command("git").args(arguments).output().map_err(|error| format!("git cannot be started: {error}"))?;
        if finished.status.success() {
            Ok(String::from_utf8_lossy(&finished.stdout).trim().to_owned())
        } else {
            Err(one_line(&masker().mask_text(&PlainText::convert(&finished.stderr))))
        }
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.task.project).stdin(Stdio::null());
        if !self.may_prompt {
            let askpass = std::env::var_os("SSH_ASKPASS").unwrap_or("false".into());
            command.env("GIT_TERMINAL_PROMPT", "0").env("SSH_ASKPASS_REQUIRE", "force").env("SSH_ASKPASS", askpass);
        }
        command
    }
}

/// Joins a command's output into one short line, without git's hints.
fn one_line(output: &str) -> String {
    let lines = output.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("hint:"));
    text::shorten(&lines.collect::<Vec<_>>().join(" "), 600)
}
