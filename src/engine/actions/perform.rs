//! Taking one request for an action through its stages, at most once whatever is killed when.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use crate::agent::protocol::NamedCall;
use crate::config::file::values;
use crate::config::paths::Paths;
use crate::domain::action::{self, ActionDefinition, ActionRequest, Approval, Confirmation, When};
use crate::domain::change::Digest;
use crate::domain::event::Event;
use crate::domain::gate::{GateAnswer, GateKind, GateRequest};
use crate::domain::run::{RunKey, Stage};
use crate::domain::task::Task;
use crate::domain::text;
use crate::engine::evidence;
use crate::engine::ipc::keys::Secrets;
use crate::engine::ipc::live::LiveRun;
use crate::engine::ipc::switches::Switches;
use crate::engine::ipc::wake;
use crate::engine::runner::host::{HostCommand, Ran};
use crate::engine::store::Store;
use crate::error::{Error, ErrorContext, Result};
use crate::os::lock::FileLock;
use crate::policy::arguments;
use crate::secrets;
use crate::terminal::plain::PlainText;

const LONGEST_OUTPUT: usize = 32 * 1024;

/// Between looks at another run's hold on the same request, and at a pause.
const LOOKS: Duration = Duration::from_millis(100);

pub struct ActionExecutor {
    pub paths: Paths,
    pub task: Task,
    pub run: RunKey,
    pub run_id: String,
    /// Absent when the scheduler has lost them, and then no command can run.
    pub secrets: Option<Secrets>,
    /// A run has one command on the host at a time, so that one file can name it for a killer.
    pub turn: Mutex<()>,
    /// The agent has gone, so what has not begun is not begun.
    pub is_closed: AtomicBool,
}

/// One request, while its lock is held.
pub struct ActionExecution<'a> {
    performer: &'a ActionExecutor,
    store: &'a Store,
    action: &'a ActionDefinition,
    pub act: ActionRequest,
    /// The verified files and patch, once there are any.
    pub verified: Option<[(&'static str, String); 2]>,
    _lock: FileLock,
}

impl ActionExecutor {
    pub fn begin<'a>(
        &'a self,
        store: &'a Store,
        NamedCall { name, request_id, args }: NamedCall,
    ) -> Result<ActionExecution<'a>> {
        let Task { role, project, id, .. } = &self.task;
        let unknown = || {
            Error::refused(format!("the role {} has no action \"{name}\"", role.name))
                .suggest(&name, &role.actions.keys().collect::<Vec<_>>())
        };
        let action = role.actions.get(&name).ok_or_else(unknown)?;
        let args =
            arguments::check(&action.args, &args).map_err(|why| Error::refused(format!("the action {name}: {why}")))?;
        let digest = |parts: serde_json::Value| Digest::of(parts.to_string().as_bytes()).short();
        let usual = || Ok(digest(serde_json::json!([project, id, name, args])));
        let request_id = request_id
            .map_or_else(usual, |given| values::name("a request id", &given.replace('.', "_")).map(|_| given))?;

        let directory = self.paths.state.join("acts");
        let take = || {
            std::fs::create_dir_all(&directory).and_then(|()| {
                FileLock::try_acquire(&directory.join(digest(serde_json::json!([project, name, request_id]))))
            })
        };
        let lock = loop {
            match take().cannot("lock the action")? {
                Some(lock) => break lock,
                None if self.is_closed.load(Ordering::Relaxed) || self.is_killed() => {
                    return Err(Error::refused("the run has ended"));
                }
                None => std::thread::sleep(LOOKS),
            }
        };
        let known = store.action_named(project, &name, &request_id)?;
        if let Some(known) = known.as_ref().filter(|known| known.args != args && known.was_started) {
            return Err(Error::refused(format!("the request id {request_id} was used for `{}`", known.subject()))
                .hint("give another, or none"));
        }
        let new = ActionRequest {
            id: Default::default(),
            name,
            request_id,
            args: args.clone(),
            stage: Stage::Candidate,
            reason: None,
            output: String::new(),
            was_started: false,
            given: None,
        };
        Ok(ActionExecution {
            performer: self,
            store,
            action,
            act: ActionRequest { args, ..known.unwrap_or(new) },
            verified: None,
            _lock: lock,
        })
    }

    /// Takes up an act that the run has asked for before.
    pub fn resume<'a>(&'a self, store: &'a Store, act: &ActionRequest) -> Result<ActionExecution<'a>> {
        self.begin(
            store,
            NamedCall { name: act.name.clone(), request_id: Some(act.request_id.clone()), args: act.args.clone() },
        )
    }

    fn is_killed(&self) -> bool {
        LiveRun::of(&self.paths, self.run).kill().is_raised() || Switches::of(&self.paths).stopped.is_raised()
    }
}

impl ActionExecution<'_> {
    /// Takes it as far as it can go now. Says whether it had taken effect before. `ask` puts it to the developer.
    pub fn advance(&mut self, ask: impl FnOnce(GateRequest) -> Result<GateAnswer>) -> Result<bool> {
        self.settle()?;
        if self.act.has_taken_effect() || self.act.stage == Stage::Unknown {
            return self.save(self.act.has_taken_effect()).map(|()| self.act.has_taken_effect());
        }
        let (action, role) = (self.action, &self.performer.task.role.name);
        if action.when == When::Verified && self.verified.is_none() {
            return self.reach(Stage::Candidate, "it is put off until the work is verified");
        }
        self.reach(Stage::Candidate, "it has been asked for")?;
        let mut preview = None;
        if let Some(line) = &action.dry_run {
            let (exit, output) = self.command("dry_run", line).unwrap_or_else(|error| (None, error.one_line()));
            if exit != Some(0) {
                self.act.output = output;
                return self.reach(Stage::Failed, "its dry run failed, so it was not run");
            }
            preview = Some(output).filter(|output| !output.trim().is_empty());
        }
        if action.approval == Approval::Ask {
            let (rule, program) = (format!("actions.{} ({role})", self.act.name), Some(action.run.clone()));
            let request = GateRequest::new(GateKind::Action, self.act.subject(), rule, self.act.name.clone());
            let answer = ask(GateRequest { document: preview, program, ..request })?;
            if !answer.approved {
                return self.reach(Stage::Discarded, &answer.explanation());
            }
        }
        if self.performer.is_closed.load(Ordering::Relaxed) {
            return self.reach(Stage::Discarded, "the run ended first");
        }

        self.act.was_started = true;
        self.reach(Stage::Unknown, "it was started, and its end is not recorded")?;
        let began = std::time::Instant::now();
        let exit = match self.command("run", &action.run) {
            Ok((exit, output)) => {
                self.act.output = output;
                exit
            }
            Err(error) => return self.reach(Stage::Failed, &error.one_line()),
        };
        let is_late = exit.is_none() && began.elapsed() >= action.timeout;
        let (stage, reason) = action::outcome(exit, self.confirm());
        let cause = if is_late {
            format!("its time-out of {} passed, so ", text::duration(action.timeout))
        } else {
            String::new()
        };
        (self.act.stage, self.act.reason) = (stage, reason.map(|reason| cause + &reason));
        self.save(false).map(|()| false)
    }

    /// Has `confirm` look at one that may have happened after all: it was cut short, or its effect was slow to show.
    pub fn settle(&mut self) -> Result<()> {
        let (stage, reason) = match self.act.stage {
            Stage::Unknown => action::outcome(None, self.confirm()),
            _ if self.act.was_started
                && !self.act.has_taken_effect()
                && self.confirm() == Some(Confirmation::Happened) =>
            {
                (Stage::Confirmed, Some("`confirm` says that an earlier try happened".into()))
            }
            _ => return Ok(()),
        };
        (self.act.stage, self.act.reason) = (stage, reason);
        self.save(false)
    }

    pub fn reach(&mut self, stage: Stage, reason: &str) -> Result<bool> {
        (self.act.stage, self.act.reason) = (stage, Some(reason.into()));
        self.save(false).map(|()| false)
    }

    fn save(&mut self, is_repeat: bool) -> Result<()> {
        let ActionExecutor { paths, task, run, .. } = self.performer;
        super::save(self.store, *run, &task.project, &mut self.act, is_repeat).map(|()| wake::announce(paths))
    }

    fn confirm(&self) -> Option<Confirmation> {
        Some(match self.command("confirm", self.action.confirm.as_ref()?) {
            Ok((Some(0), _)) => Confirmation::Happened,
            Ok((Some(1), _)) => Confirmation::DidNot,
            _ => Confirmation::Unclear,
        })
    }

    /// Gives its exit status and its output. An error means that it did not start.
    fn command(&self, step: &str, line: &str) -> Result<(Option<i32>, String)> {
        let ActionExecutor { paths, task, run, run_id, secrets, turn, .. } = self.performer;
        let secrets = secrets.as_ref().ok_or_else(|| Error::host("its variables were lost with the scheduler"))?;
        let mut env: BTreeMap<_, _> = task
            .submitter
            .env
            .iter()
            .chain(&task.resolved_agent.host_env)
            .chain(&task.submitter.proxies)
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        env.extend(
            secrets
                .iter()
                .filter(|(name, _)| self.action.env.contains(name))
                .map(|(name, secret)| (name.clone(), secret.0.clone())),
        );
        env.extend(self.act.args.iter().map(|(name, value)| (arguments::variable_name(name), value.clone())));
        let own = [
            ("CHECKREIN_REQUEST_ID", self.act.request_id.clone()),
            ("CHECKREIN_TASK", task.id.clone()),
            ("CHECKREIN_RUN", run_id.clone()),
        ];
        env.extend(
            own.into_iter()
                .chain(self.verified.clone().into_iter().flatten())
                .map(|(name, value)| (name.into(), value)),
        );

        let (live, switches, _turn) =
            (LiveRun::of(paths, *run), Switches::of(paths), turn.lock().unwrap_or_else(PoisonError::into_inner));
        // After the kill of one run, `confirm` may still say what became of its action. After the kill switch nothing runs.
        let is_barred = || switches.stopped.is_raised() || (step != "confirm" && live.kill().is_raised());
        while (live.pause().is_raised() || switches.frozen.is_raised()) && !self.performer.is_killed() {
            std::thread::sleep(LOOKS);
        }
        let command = HostCommand { line, directory: &task.project, env: &env, timeout: self.action.timeout };
        let Ran { exit, output } =
            command.run(Some(&live.action()), None, || !is_barred()).cannot(format_args!("start its `{step}`"))?;
        let long_enough = secrets.iter().filter(|(_, secret)| secret.0.len() >= 4);
        let output = long_enough.fold(PlainText::convert(&output), |output, (name, secret)| {
            output.replace(&secret.0, &format!("[{name}]"))
        });
        let output = text::abridge(&secrets::masker().mask_text(&output), LONGEST_OUTPUT);
        // It has run, whether or not that can be recorded just now.
        let _ = evidence::record(
            self.store,
            *run,
            Event::ActionStep { action: self.act.id, step: step.into(), exit_code: exit, output: output.clone() },
        );
        Ok((exit, output))
    }
}
