//! Takes one request for an action through its stages. The action runs at most once, even if any process is killed at
//! any moment.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use crate::agent::protocol::NamedCall;
use crate::config::file::values;
use crate::config::paths::Paths;
use crate::domain::action::{self, ActionApproval, ActionDefinition, ActionRequest, ActionTiming, ConfirmResult};
use crate::domain::change::Digest;
use crate::domain::event::Event;
use crate::domain::gate::{GateAnswer, GateKind, GateRequest};
use crate::domain::run::{RunKey, Stage};
use crate::domain::task::Task;
use crate::domain::text;
use crate::engine::evidence;
use crate::engine::ipc::keys::Secrets;
use crate::engine::ipc::live::LiveDirectory;
use crate::engine::ipc::switches::Switches;
use crate::engine::ipc::wake;
use crate::engine::runner::host::{HostCommand, HostCommandOutput};
use crate::engine::store::Store;
use crate::error::{Error, ErrorContext, Result};
use crate::os::lock::FileLock;
use crate::policy::arguments;
use crate::secrets;
use crate::terminal::plain::PlainText;

const MAX_OUTPUT_BYTES: usize = 32 * 1024;

/// How often to check whether another run still holds the request's lock, or whether a pause has ended.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Runs the actions of one run on the host.
pub struct ActionExecutor {
    pub paths: Paths,
    pub task: Task,
    pub run: RunKey,
    pub run_id: String,
    /// The task's secrets. They are `None` if the scheduler has lost them, and then no command can run.
    pub secrets: Option<Secrets>,
    /// Limits the run to one host command at a time, so that a single pid file can identify the command to kill.
    pub command_lock: Mutex<()>,
    /// Whether the agent has ended. No new action starts after that.
    pub is_closed: AtomicBool,
}

/// One request for an action, with the lock that keeps other runs from working on the same request.
pub struct ActionExecution<'a> {
    executor: &'a ActionExecutor,
    store: &'a Store,
    definition: &'a ActionDefinition,
    pub request: ActionRequest,
    /// The environment variables that locate the verified files and their patch, once those exist.
    pub verified_env: Option<[(&'static str, String); 2]>,
    _lock: FileLock,
}

impl ActionExecutor {
    /// Validates the agent's call, locks its request id, and loads any earlier request with the same id.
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
        let request_id = match request_id {
            Some(id) => {
                values::name("a request id", &id.replace('.', "_"))?;
                id
            }
            None => digest(serde_json::json!([project, id, name, args])),
        };

        let directory = self.paths.state.join("acts");
        let try_lock = || {
            std::fs::create_dir_all(&directory)?;
            FileLock::try_acquire(&directory.join(digest(serde_json::json!([project, name, request_id]))))
        };
        let lock = loop {
            match try_lock().cannot("lock the action")? {
                Some(lock) => break lock,
                None if self.is_closed.load(Ordering::Relaxed) || self.is_killed() => {
                    return Err(Error::refused("the run has ended"));
                }
                None => std::thread::sleep(POLL_INTERVAL),
            }
        };
        let earlier = store.action_named(project, &name, &request_id)?;
        if let Some(earlier) = earlier.as_ref().filter(|earlier| earlier.args != args && earlier.was_started) {
            return Err(Error::refused(format!("the request id {request_id} was used for `{}`", earlier.subject()))
                .hint("use another request id, or leave it out"));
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
            input_change: None,
        };
        Ok(ActionExecution {
            executor: self,
            store,
            definition: action,
            request: ActionRequest { args, ..earlier.unwrap_or(new) },
            verified_env: None,
            _lock: lock,
        })
    }

    /// Continues a request that the run has made before.
    pub fn resume<'a>(&'a self, store: &'a Store, request: &ActionRequest) -> Result<ActionExecution<'a>> {
        self.begin(
            store,
            NamedCall {
                name: request.name.clone(),
                request_id: Some(request.request_id.clone()),
                args: request.args.clone(),
            },
        )
    }

    fn is_killed(&self) -> bool {
        LiveDirectory::of(&self.paths, self.run).kill_flag().is_raised()
            || Switches::of(&self.paths).stopped.is_raised()
    }
}

impl ActionExecution<'_> {
    /// Takes the request as far as it can go now. Returns whether the action had already taken effect. `ask` requests
    /// the user's approval.
    pub fn advance(&mut self, ask: impl FnOnce(GateRequest) -> Result<GateAnswer>) -> Result<bool> {
        self.confirm_earlier_attempt()?;
        if self.request.has_taken_effect() || self.request.stage == Stage::Unknown {
            let is_repeat = self.request.has_taken_effect();
            self.save(is_repeat)?;
            return Ok(is_repeat);
        }
        let action = self.definition;
        let role = &self.executor.task.role.name;
        if action.when == ActionTiming::Verified && self.verified_env.is_none() {
            return self.set_stage(Stage::Candidate, "it is put off until the work is verified");
        }
        self.set_stage(Stage::Candidate, "it has been asked for")?;
        let mut preview = None;
        if let Some(line) = &action.dry_run {
            let (exit, output) = self.run_command("dry_run", line).unwrap_or_else(|error| (None, error.one_line()));
            if exit != Some(0) {
                self.request.output = output;
                return self.set_stage(Stage::Failed, "its dry run failed, so it was not run");
            }
            preview = Some(output).filter(|output| !output.trim().is_empty());
        }
        if action.approval == ActionApproval::Ask {
            let rule = format!("actions.{} ({role})", self.request.name);
            let program = Some(action.run.clone());
            let request = GateRequest::new(GateKind::Action, self.request.subject(), rule, self.request.name.clone());
            let answer = ask(GateRequest { document: preview, program, ..request })?;
            if !answer.approved {
                return self.set_stage(Stage::Discarded, &answer.explanation());
            }
        }
        if self.executor.is_closed.load(Ordering::Relaxed) {
            return self.set_stage(Stage::Discarded, "the run ended first");
        }

        self.request.was_started = true;
        self.set_stage(Stage::Unknown, "it was started, and its end is not recorded")?;
        let started_at = std::time::Instant::now();
        let exit = match self.run_command("run", &action.run) {
            Ok((exit, output)) => {
                self.request.output = output;
                exit
            }
            Err(error) => return self.set_stage(Stage::Failed, &error.one_line()),
        };
        let has_timed_out = exit.is_none() && started_at.elapsed() >= action.timeout;
        let (stage, reason) = action::outcome(exit, self.confirm());
        let cause = if has_timed_out {
            format!("its time-out of {} passed, so ", text::duration(action.timeout))
        } else {
            String::new()
        };
        self.request.stage = stage;
        self.request.reason = reason.map(|reason| cause + &reason);
        self.save(false)?;
        Ok(false)
    }

    /// Runs `confirm` for an action that may have happened after all, because it was interrupted or its effect was slow
    /// to appear.
    pub fn confirm_earlier_attempt(&mut self) -> Result<()> {
        let (stage, reason) = match self.request.stage {
            Stage::Unknown => action::outcome(None, self.confirm()),
            _ if self.request.was_started
                && !self.request.has_taken_effect()
                && self.confirm() == Some(ConfirmResult::Happened) =>
            {
                (Stage::Confirmed, Some("`confirm` says that an earlier try happened".into()))
            }
            _ => return Ok(()),
        };
        self.request.stage = stage;
        self.request.reason = reason;
        self.save(false)
    }

    /// Saves the request at `stage`. Returns false, which is what [`Self::advance`] returns when the request is not a
    /// repeat.
    pub fn set_stage(&mut self, stage: Stage, reason: &str) -> Result<bool> {
        self.request.stage = stage;
        self.request.reason = Some(reason.into());
        self.save(false)?;
        Ok(false)
    }

    fn save(&mut self, is_repeat: bool) -> Result<()> {
        let ActionExecutor { paths, task, run, .. } = self.executor;
        super::save(self.store, *run, &task.project, &mut self.request, is_repeat)?;
        wake::announce_change(paths);
        Ok(())
    }

    /// Runs the action's `confirm` command. Returns `None` if the action has none.
    fn confirm(&self) -> Option<ConfirmResult> {
        Some(match self.run_command("confirm", self.definition.confirm.as_ref()?) {
            Ok((Some(0), _)) => ConfirmResult::Happened,
            Ok((Some(1), _)) => ConfirmResult::DidNotHappen,
            _ => ConfirmResult::Unclear,
        })
    }

    /// Runs one of the action's commands, and returns its exit code and masked output. An error means that it did not
    /// start.
    fn run_command(&self, step: &str, line: &str) -> Result<(Option<i32>, String)> {
        let ActionExecutor { paths, task, run, secrets, .. } = self.executor;
        let secrets = secrets.as_ref().ok_or_else(|| Error::host("its variables were lost with the scheduler"))?;
        let env = self.environment(secrets);

        let live = LiveDirectory::of(paths, *run);
        let switches = Switches::of(paths);
        let _command_lock = self.executor.command_lock.lock().unwrap_or_else(PoisonError::into_inner);
        // After one run is killed, `confirm` may still find out what became of its action. After the kill switch,
        // nothing runs.
        let is_forbidden = || switches.stopped.is_raised() || (step != "confirm" && live.kill_flag().is_raised());
        while (live.pause_flag().is_raised() || switches.frozen.is_raised()) && !self.executor.is_killed() {
            std::thread::sleep(POLL_INTERVAL);
        }
        let command = HostCommand { line, directory: &task.project, env: &env, timeout: self.definition.timeout };
        let HostCommandOutput { exit, output } = command
            .run(Some(&live.action_pid_file()), None, || !is_forbidden())
            .cannot(format_args!("start its `{step}`"))?;
        let mut output = PlainText::convert(&output);
        for (name, secret) in secrets.iter().filter(|(_, secret)| secret.0.len() >= 4) {
            output = output.replace(&secret.0, &format!("[{name}]"));
        }
        let output = text::abridge(&secrets::masker().mask_text(&output), MAX_OUTPUT_BYTES);
        // The command has run, so its result must be returned even if the event cannot be recorded now.
        let _ = evidence::record(
            self.store,
            *run,
            Event::ActionStep { action: self.request.id, step: step.into(), exit_code: exit, output: output.clone() },
        );
        Ok((exit, output))
    }

    /// Returns the environment of the action's commands.
    fn environment(&self, secrets: &Secrets) -> BTreeMap<String, String> {
        let ActionExecutor { task, run_id, .. } = self.executor;
        let mut env = task.submitter.env.clone();
        env.extend(task.resolved_agent.host_env.clone());
        env.extend(task.submitter.proxies.clone());
        for (name, secret) in secrets.iter().filter(|(name, _)| self.definition.env.contains(name)) {
            env.insert(name.clone(), secret.0.clone());
        }
        for (name, value) in &self.request.args {
            env.insert(arguments::variable_name(name), value.clone());
        }
        env.insert("CHECKREIN_REQUEST_ID".into(), self.request.request_id.clone());
        env.insert("CHECKREIN_TASK".into(), task.id.clone());
        env.insert("CHECKREIN_RUN".into(), run_id.clone());
        if let Some(variables) = &self.verified_env {
            env.extend(variables.clone().map(|(name, value)| (name.into(), value)));
        }
        env
    }
}
