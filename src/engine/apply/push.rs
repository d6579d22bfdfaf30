//! Pushing a run's branch, and opening its pull request. That needs the developer's own session, so it is done in their command.

use std::process::{Command, Stdio};

use super::changes;
use crate::config::settings::Settings;
use crate::domain::event::Event;
use crate::domain::review::{Branch, FlagKind};
use crate::domain::run::Run;
use crate::domain::task::Task;
use crate::domain::text;
use crate::engine::Engine;
use crate::engine::evidence;
use crate::engine::evidence::{audit, report};
use crate::engine::ipc::wake;
use crate::engine::runs;
use crate::error::{Error, ErrorContext, Result};
use crate::os::process::memory_file;
use crate::policy::environment::without_credentials;
use crate::secrets::masker;
use crate::terminal::plain::PlainText;

const LONGEST_OUTPUT: usize = 4000;

pub struct Push<'a> {
    pub engine: &'a Engine,
    pub task: &'a Task,
    /// git and ssh may ask for a password on the terminal.
    pub may_prompt: bool,
}

impl Push<'_> {
    /// It never forces, and can be repeated: the pull-request command runs until it has once succeeded.
    pub fn push(&self, run: &Run) -> Result<Branch> {
        let mut branch = run.branch().cloned().ok_or_else(|| Error::refused("it is on no branch"))?;
        let (name, commit, full) = (branch.name.clone(), branch.commit.clone(), format!("refs/heads/{}", branch.name));
        let not_pushed = |why: &str| Error::refused(format!("the branch {name} is made, and not pushed: {why}"));
        let change = changes::get(&self.engine.blobs(), branch.change)?;
        let is_in_it = |path: &String| change.files.iter().any(|file| file.path.to_string() == *path);
        if let Some(flag) =
            run.flags().iter().find(|flag| flag.kind == FlagKind::Secret && is_in_it(&flag.path) && !run.is_forced())
        {
            return Err(not_pushed(&flag.to_string()).hint("if that is no secret, --force pushes it"));
        }

        let remote = self.remote(&name).ok_or_else(|| {
            not_pushed("git does not say to which remote").hint("add one called origin, or set remote.pushDefault")
        })?;
        self.git(&["push", "--quiet", "--set-upstream", "--", &remote, &format!("{full}:{full}")])
            .map_err(|why| not_pushed(&why).hint("the same command tries again"))?;
        let address = self.git(&["remote", "get-url", "--push", "--", &remote]).unwrap_or_else(|_| remote.clone());
        let (listed, remote) = (self.git(&["ls-remote", "--", &address, &full]), without_credentials(&remote));
        if !listed.as_ref().is_ok_and(|listed| listed.lines().any(|line| line == format!("{commit}\t{full}"))) {
            let why = listed.err().unwrap_or_else(|| format!("it does not have {commit:.10} there"));
            return Err(Error::refused(format!("the push of {name} to {remote} did not read back: {why}")));
        }
        branch.pushed_to = Some(remote.clone());
        self.record(run, &branch, Event::Pushed { remote, branch: name, commit })?;

        let line = Settings::load(&self.engine.paths)?.pull_request.filter(|_| branch.pull_request.is_none());
        line.map_or(Ok(()), |line| self.open_pull_request(run, &mut branch, &line)).map(|()| branch)
    }

    /// As git would choose for a branch that has none yet.
    fn remote(&self, branch: &str) -> Option<String> {
        let keys =
            [format!("branch.{branch}.pushRemote"), "remote.pushDefault".into(), format!("branch.{branch}.remote")];
        keys.iter().find_map(|key| self.git(&["config", "--get", key]).ok()).or_else(|| {
            let all = self.git(&["remote"]).ok()?;
            all.lines().find(|name| *name == "origin" || all.lines().count() == 1).map(Into::into)
        })
    }

    fn open_pull_request(&self, run: &Run, branch: &mut Branch, line: &str) -> Result<()> {
        let (engine, run) = (self.engine, self.engine.store.run(run.key)?);
        let (change, audit) =
            (changes::get(&engine.blobs(), branch.change)?, audit::in_store(engine, self.task, &run)?);
        let report = report::markdown(engine, self.task, &run, &change, &audit);
        let first = self.git(&["log", "--reverse", "--format=%s", &format!("{}..{}", branch.onto, branch.commit)]);
        let start = || {
            let file = tempfile::Builder::new().prefix("report-").suffix(".md").tempfile()?;
            std::fs::write(&file, &report)?;
            let mut command = self.command("/bin/sh");
            command.args(["-c", line]).stdin(memory_file(report.as_bytes())?).env("CHECKREIN_REPORT", file.path());
            command.env("CHECKREIN_BRANCH", &branch.name).env("CHECKREIN_TASK", &self.task.id);
            command.env("CHECKREIN_TITLE", first.unwrap_or_default().lines().next().unwrap_or(&self.task.id)).output()
        };
        let ran = start().cannot("run the pull-request command")?;
        let printed = if ran.status.success() { ran.stdout } else { [ran.stdout, ran.stderr].concat() };
        let output = text::abridge(&masker().mask_text(PlainText::convert(&printed).trim()), LONGEST_OUTPUT);
        branch.pull_request = ran.status.success().then(|| output.clone());
        self.record(&run, branch, Event::PullRequest { exit_code: ran.status.code(), output: output.clone() })?;
        match ran.status.success() {
            true => Ok(()),
            false => Err(Error::refused(format!(
                "{} is pushed, and the pull-request command failed: {}",
                branch.name,
                one_line(&output)
            ))
            .hint("the same command tries again")),
        }
    }

    fn record(&self, run: &Run, branch: &Branch, event: Event) -> Result<()> {
        let Engine { paths, store } = self.engine;
        let update = |run: &mut Run| run.update_branch(branch);
        store.transaction(|| {
            evidence::record(store, run.key, event).and_then(|()| runs::update(store, run.key, update))
        })?;
        wake::announce(paths);
        Ok(())
    }

    fn git(&self, arguments: &[&str]) -> std::result::Result<String, String> {
        let ran =
            self.command("git").args(arguments).output().map_err(|error| format!("git cannot be started: {error}"))?;
        match ran.status.success() {
            true => Ok(String::from_utf8_lossy(&ran.stdout).trim().to_owned()),
            false => Err(one_line(&masker().mask_text(&PlainText::convert(&ran.stderr)))),
        }
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.task.project).stdin(Stdio::null());
        if !self.may_prompt {
            let asker = std::env::var_os("SSH_ASKPASS").unwrap_or("false".into());
            command.env("GIT_TERMINAL_PROMPT", "0").env("SSH_ASKPASS_REQUIRE", "force").env("SSH_ASKPASS", asker);
        }
        command
    }
}

fn one_line(output: &str) -> String {
    let lines = output.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("hint:"));
    text::shorten(&lines.collect::<Vec<_>>().join(" "), 600)
}
