//! Pushes a run's branch and opens its pull request.

use super::remote::{UserSession, one_line};
use super::request::PushOptions;
use super::{start, tip};
use crate::config::settings::Settings;
use crate::domain::event::Event;
use crate::domain::forge::{PullRequest, PullRequestState};
use crate::domain::review::{Branch, ChangeFlag, FlagKind};
use crate::domain::run::Run;
use crate::domain::task::Task;
use crate::domain::text;
use crate::engine::apply::changes;
use crate::engine::evidence::{audit, report};
use crate::engine::forge::client::ForgeClient;
use crate::engine::forge::pull_requests;
use crate::engine::ipc::wake;
use crate::engine::{Engine, evidence, runs};
use crate::error::{Error, ErrorContext, Result};
use crate::os::process::memory_file;
use crate::policy::environment::without_credentials;
use crate::secrets::masker;
use crate::terminal::plain::PlainText;
use crate::workspace::git::history::GitHistory;

const MAX_OUTPUT_BYTES: usize = 4000;

/// One push of a run's branch.
struct BranchPusher<'a> {
    engine: &'a Engine,
    task: &'a Task,
    run: &'a Run,
    history: GitHistory,
    session: UserSession<'a>,
}

/// Pushes the branch without forcing, then opens its pull request unless it has one. This is safe to repeat. Returns
/// a description of the branch.
pub fn push(engine: &Engine, task: &Task, run: &Run, options: PushOptions) -> Result<String> {
    let mut branch =
        run.branch().cloned().ok_or_else(|| Error::refused("the run has not been committed to a branch"))?;
    let history = GitHistory::open(&task.project, &task.submitter)?;
    let pusher =
        BranchPusher { engine, task, run, history, session: UserSession { task, may_prompt: options.may_prompt } };
    let source = pusher.push(&mut branch)?;
    let own_command = Settings::load(&engine.paths)?.pull_request;
    let is_called_for = own_command.is_some() || task.spec.issue.is_some();
    if options.opens_pull_request || (is_called_for && branch.pull_request.is_none()) {
        pusher.open_pull_request(&mut branch, &source, own_command).map_err(|error| {
            let message = format!("{} is pushed, but {}", branch.name, error.message);
            Error { message, ..error }
        })?;
    } else if let Some(PullRequest { number, state, .. }) = pusher.ended_pull_request(&branch) {
        branch.pull_request = None;
        return Ok(format!("{branch}, but its pull request, #{number}, is {state}: --pull-request opens another"));
    }
    Ok(branch.to_string())
}

impl BranchPusher<'_> {
    /// Pushes the branch and reads it back. Returns what git reads that remote by.
    fn push(&self, branch: &mut Branch) -> Result<String> {
        let Branch { name, commit, .. } = branch.clone();
        let not_pushed = |why: &str| Error::refused(format!("the branch {name} was created but not pushed: {why}"));
        if let Some(flag) = self.unpushed_secret(branch)? {
            return Err(not_pushed(&flag.to_string()).hint("if that is not a secret, --force pushes it"));
        }
        let remote = tip::push_remote(&self.history, self.task, &name)?.ok_or_else(|| {
            not_pushed("git has no default remote for it").hint("add one called origin, or set remote.pushDefault")
        })?;
        self.session
            .git(&["push", "--quiet", "--set-upstream", "--", &remote, &format!("refs/heads/{name}:refs/heads/{name}")])
            .map_err(|error| not_pushed(&error.message).hint("the same command tries again"))?;
        let source = self.session.push_source(&remote)?;
        let remote = without_credentials(&remote);
        let listed = self.session.remote_tips(&source, &[&name]);
        if !listed.as_ref().is_ok_and(|listed| listed.iter().any(|(_, tip)| *tip == commit)) {
            let why =
                listed.err().map_or_else(|| format!("the remote does not have {commit:.10} there"), |it| it.message);
            return Err(Error::refused(format!("the push of {name} to {remote} could not be confirmed: {why}")));
        }
        branch.pushed_to = Some(remote.clone());
        self.record(branch, Event::Pushed { remote, branch: name, commit })?;
        Ok(source)
    }

    /// Returns the pull request that was opened for the branch, if it has been merged or closed since.
    fn ended_pull_request(&self, branch: &Branch) -> Option<PullRequest> {
        branch.pull_request.as_ref()?;
        // The push has succeeded, and it needs no forge. So a forge that cannot be read is not an error.
        let forge = ForgeClient::for_user(&self.engine.paths, &self.task.project).ok()?;
        pull_requests::of_task(&forge, self.task, branch).ok()?.filter(|found| found.state != PullRequestState::Open)
    }

    /// Returns the flag of a secret in the work of this run, or of an earlier one that has not been pushed.
    fn unpushed_secret(&self, branch: &Branch) -> Result<Option<ChangeFlag>> {
        if self.run.is_forced() {
            return Ok(None);
        }
        for run in self.engine.store.runs(self.task.key)?.iter().rev().filter(|run| !run.is_pruned()) {
            let Some(written) = run.branches().iter().find(|written| written.name == branch.name) else { continue };
            if written.pushed_to.is_some() || !self.history.is_merged(&written.commit, &branch.commit) {
                break;
            }
            let change = changes::load(&self.engine.blobs(), written.change)?;
            let is_on_branch = |path: &String| change.files.iter().any(|file| file.path.to_string() == *path);
            let secret = run.flags().into_iter().find(|flag| flag.kind == FlagKind::Secret && is_on_branch(&flag.path));
            if secret.is_some() {
                return Ok(secret);
            }
        }
        Ok(None)
    }

    /// Opens a pull request with the user's `own_command`, or else with the forge's. A branch that has an open one
    /// already gets no other.
    fn open_pull_request(&self, branch: &mut Branch, source: &str, own_command: Option<String>) -> Result<()> {
        let forge = || ForgeClient::for_user(&self.engine.paths, &self.task.project);
        let find = |forge: &ForgeClient| pull_requests::of_branch(forge, self.task, &branch.name);
        let no_pull_request =
            |error: Error| Error { message: format!("no pull request is opened: {}", error.message), ..error };
        let began_on = tip::from_branch(&self.history, self.task)?.is_some_and(|from| from.name == branch.name);
        let (forge, existing) = match own_command {
            // The user's own command must work without the forge's.
            Some(_) => (None, began_on.then(|| forge().and_then(|forge| find(&forge)).ok()).flatten().flatten()),
            None => {
                forge().and_then(|forge| find(&forge).map(|found| (Some(forge), found))).map_err(no_pull_request)?
            }
        };
        if let Some(open) = existing.filter(|existing| existing.state == PullRequestState::Open) {
            branch.pull_request = Some(open.url.clone());
            return self.record(branch, Event::PullRequest { exit_code: Some(0), output: open.url });
        }

        let report = self.report(branch)?;
        let file = tempfile::Builder::new().prefix("report-").suffix(".md").tempfile();
        let file = file.and_then(|file| std::fs::write(&file, &report).map(|()| file)).cannot("write the report")?;
        let mut variables = self.variables(branch, source)?;
        variables.push(("CHECKREIN_REPORT", file.path().to_string_lossy().into_owned()));
        let (exit_code, printed) = match forge {
            Some(forge) => {
                (Some(0), pull_requests::open(&forge, self.task, &branch.name, variables).map_err(no_pull_request)?)
            }
            None => {
                let mut command = self.session.command("/bin/sh");
                command.args(["-c", &own_command.unwrap_or_default()]).envs(variables);
                let finished = memory_file(report.as_bytes()).and_then(|input| command.stdin(input).output());
                let finished = finished.cannot("run the pull-request command")?;
                let errors = if finished.status.success() { Vec::new() } else { finished.stderr };
                (finished.status.code(), [finished.stdout, errors].concat())
            }
        };
        let output = text::abridge(&masker().mask_text(PlainText::convert(&printed).trim()), MAX_OUTPUT_BYTES);
        branch.pull_request = (exit_code == Some(0)).then(|| output.clone());
        self.record(branch, Event::PullRequest { exit_code, output: output.clone() })?;
        if exit_code != Some(0) {
            let message = format!("the pull-request command failed: {}", one_line(&output));
            return Err(Error::refused(message).hint("the same command tries again"));
        }
        Ok(())
    }

    fn report(&self, branch: &Branch) -> Result<String> {
        let run = self.engine.store.run(self.run.key)?;
        let change = changes::load(&self.engine.blobs(), branch.change)?;
        let audit = audit::check_stored_run(self.engine, self.task, &run)?;
        Ok(report::markdown(self.engine, self.task, &run, &change, &audit))
    }

    /// Returns the variables that describe the pull request to the command that opens it.
    fn variables(&self, branch: &Branch, source: &str) -> Result<Vec<(&'static str, String)>> {
        let task = self.task;
        let range = format!("{}..{}", branch.onto, branch.commit);
        let subjects =
            self.session.git(&["log", "--no-show-signature", "--reverse", "--first-parent", "--format=%s", &range])?;
        let title = match &task.spec.issue {
            Some(issue) => text::escape_invisible(&issue.title),
            None => subjects.lines().next().unwrap_or(&task.id).into(),
        };
        let base = start::base_branch(&self.history, &self.engine.store, task)?.map(|base| base.name);
        let base = match base.filter(|base| *base != branch.name) {
            Some(base) => self.session.remote_tips(source, &[&base])?.pop().map(|(name, _)| name),
            None => None,
        };
        Ok(vec![
            ("CHECKREIN_BRANCH", branch.name.clone()),
            ("CHECKREIN_BASE", base.unwrap_or_default()),
            ("CHECKREIN_TASK", task.id.clone()),
            ("CHECKREIN_TITLE", title),
        ])
    }

    fn record(&self, branch: &Branch, event: Event) -> Result<()> {
        let Engine { paths, store } = self.engine;
        store.transaction(|| {
            evidence::record(store, self.run.key, event)?;
            runs::update(store, self.run.key, |run| run.update_branch(branch))
        })?;
        wake::announce_change(paths);
        Ok(())
    }
}
