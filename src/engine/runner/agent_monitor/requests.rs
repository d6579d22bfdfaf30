//! Answers the agent's requests that do not wait for the user.

use tokio::sync::oneshot;

use super::AgentMonitor;
use crate::agent::protocol::{AgentCheckPlan, AgentRequest, NamedCall, RunnerReply, StopHookPlan};
use crate::domain::change::Change;
use crate::domain::event::Event;
use crate::domain::run::{AgentReport, Denial, Findings, verdict};
use crate::domain::task::{Check, ReportMode};
use crate::domain::text;
use crate::engine::actions::tools::RunTools;
use crate::engine::actions::{self, tools};
use crate::engine::apply::changes;
use crate::engine::lessons::notes;
use crate::engine::rounds;
use crate::engine::runner::job::Job;
use crate::engine::tasks::proposals;
use crate::engine::verify::deliverables;
use crate::error::{Error, Result};
use crate::policy::arguments;
use crate::workspace::collect::CollectMode;
use crate::workspace::merge::carry;

impl AgentMonitor<'_> {
    /// Answers `request` through `reply`. An action is started on its own thread, which answers later.
    pub fn serve(&mut self, request: AgentRequest, reply: oneshot::Sender<RunnerReply>) -> Result<()> {
        match request {
            AgentRequest::Act(call) => self.actions.start(call, reply),
            AgentRequest::ReadForge(query) => self.state.forge_reads.ask(self.job, query, reply)?,
            // Without the gateway, nothing else keeps an agent from finishing while its command waits at a gate.
            AgentRequest::Stopping if self.ledger.is_none() && self.sandbox.holds().is_held() => {
                self.state.waiting_stop_hooks.retain(|hook| !hook.is_closed());
                self.state.waiting_stop_hooks.push(reply);
            }
            request => drop(reply.send(self.answer(request)?)),
        }
        Ok(())
    }

    /// Answers the stop hooks that have waited for a gate, if none is open any more.
    pub(super) fn answer_stop_hooks(&mut self) -> Result<()> {
        if !self.sandbox.holds().is_held() {
            for reply in std::mem::take(&mut self.state.waiting_stop_hooks) {
                // Sending fails only if the hook has stopped waiting.
                drop(reply.send(self.answer(AgentRequest::Stopping)?));
            }
        }
        Ok(())
    }

    fn answer(&mut self, request: AgentRequest) -> Result<RunnerReply> {
        let Job { paths, store, task, key, .. } = self.job;
        let refused = |error: Error| RunnerReply::Refused(error.one_line());
        let reply = match request {
            AgentRequest::Tool(call) => self.plan_tool_call(call).map_or_else(refused, RunnerReply::Tool),
            AgentRequest::Remember { text, lasts } => {
                match self.job.write(|_| notes::propose(paths, store, task, *key, &text, lasts)) {
                    Ok(gate) => RunnerReply::Approved(Some(format!(
                        "proposed: it waits for the developer at gate {gate}, and you need not wait for that"
                    ))),
                    Err(error) => refused(error),
                }
            }
            AgentRequest::Recall(words) => match notes::recall(paths, &task.project, &words) {
                Ok(notes) if notes.is_empty() => RunnerReply::Brief("no note has any of those words".into()),
                Ok(notes) => RunnerReply::Brief(notes.join("\n")),
                Err(error) => refused(error),
            },
            AgentRequest::Capabilities => self.capabilities()?,
            AgentRequest::Propose { name, text } => {
                match self.job.write(|_| proposals::open(paths, store, task, *key, &name, &text)) {
                    Ok((id, gate)) => RunnerReply::Approved(Some(format!(
                        "proposed {id}: it waits for the developer at gate {gate}, and you need not wait for that"
                    ))),
                    Err(error) => refused(error),
                }
            }
            AgentRequest::Messages => RunnerReply::Brief(self.sandbox.holds().messages().take().join("\n\n")),
            AgentRequest::Brief => RunnerReply::Brief(self.brief.clone()),
            AgentRequest::Checks => self.plan_checks(&self.change_so_far()).map_or_else(refused, RunnerReply::Checks),
            AgentRequest::Stopping => RunnerReply::Stopping(self.plan_stop_hook()?),
            AgentRequest::Passed => {
                self.state.last_passing_change = Some(self.change_so_far());
                RunnerReply::Recorded
            }
            AgentRequest::Report(report) => self.accept_report(report)?,
            AgentRequest::SentBack(text) if !self.state.was_sent_back => {
                self.state.was_sent_back = true;
                self.job.event_writer.record(Event::ToldToContinue { text });
                RunnerReply::Recorded
            }
            AgentRequest::SentBack(_)
            | AgentRequest::Ask(_)
            | AgentRequest::Permission { .. }
            | AgentRequest::ReadForge(_)
            | AgentRequest::Act(_) => RunnerReply::Recorded,
        };
        Ok(reply)
    }

    fn accept_report(&self, report: AgentReport) -> Result<RunnerReply> {
        if let Some(objection) = rounds::objection_to_report(self.job, &report)? {
            return Ok(RunnerReply::Refused(objection.into()));
        }
        // If the runner dies later, the report must be judged on the files that it is about.
        if let Err(error) = self.job.worker.fetch_agents_files() {
            return Ok(RunnerReply::Refused(error.one_line()));
        }
        self.job.update_with_events([Event::Report { report: report.clone() }], |run| run.record_report(report))?;
        Ok(RunnerReply::Recorded)
    }

    /// Lists the tools and actions that the agent has, and the tools that it can ask for.
    fn capabilities(&self) -> Result<RunnerReply> {
        let role = &self.job.task.role;
        let RunTools { available, requestable } = tools::for_run(self.job, &self.grants)?;
        Ok(RunnerReply::Capabilities {
            tools: available,
            requestable_tools: requestable.iter().map(|(name, tool)| tool.describe(name)).collect(),
            actions: role.actions.iter().map(|(name, action)| action.describe(name)).collect(),
            propose: role.propose.clone(),
            can_read_forge: self.job.task.can_read_forge(),
        })
    }

    /// Validates a tool call, and returns the command for `checkrein agent` to run inside the sandbox.
    fn plan_tool_call(&self, NamedCall { name, args, .. }: NamedCall) -> Result<AgentCheckPlan> {
        let RunTools { mut available, requestable } = tools::for_run(self.job, &self.grants)?;
        let unknown = if requestable.contains_key(&name) {
            Error::refused(format!("the role has no tool \"{name}\""))
                .hint(format!("ask for it: checkrein agent request --tool {name} --reason TEXT"))
        } else {
            Error::refused(format!("there is no tool \"{}\"", text::shorten(&name, 80)))
                .suggest(&name, &available.keys().collect::<Vec<_>>())
        };
        let tool = available.remove(&name).ok_or(unknown)?;
        let args = arguments::check(&tool.args, &args)
            .map_err(|why| Error::refused(format!("the tool {name} did not run: {why}")))?;
        let mut env = self.env.clone();
        env.extend(args.iter().map(|(name, value)| (arguments::variable_name(name), value.clone())));
        self.sandbox.expect_tool(&tool.run)?;
        self.job.event_writer.record(Event::Tool { name: name.clone(), args });
        let checks = vec![Check::new(name, tool.run, tool.timeout)];
        Ok(AgentCheckPlan { checks, deliverables: Vec::new(), env, directory: self.job.task.project.clone() })
    }

    /// Returns what the stop hook should check when the agent is about to stop. `None` lets the agent stop.
    fn plan_stop_hook(&self) -> Result<Option<StopHookPlan>> {
        let task = &self.job.task;
        let run = self.job.run()?;
        let is_halted = self.ledger.as_ref().is_some_and(|ledger| ledger.traffic().halt.is_some());
        if task.spec.interactive || self.state.was_sent_back || is_halted {
            return Ok(None);
        }
        let change = self.change_so_far();
        let is_unseen = |denial: &&Denial| self.ledger.as_ref().is_none_or(|ledger| !ledger.model_has_seen(denial));
        let mut remarks = Vec::new();
        for denial in run.observed.denials.iter().filter(is_unseen).take(10) {
            remarks.push(format!("You may not have seen this: denied {}", text::shorten(&denial.to_string(), 600)));
        }
        if let Some(why) = verdict::contradiction(&run, &change, run.start.carried_change_digest, task.role.may_write())
        {
            remarks.push(format!("The run would be rejected, since {why}."));
        }
        if run.start.carried_change_digest.is_some() {
            let conflicted = carry::files_with_markers(&change, &self.job.blobs);
            if !conflicted.is_empty() {
                let files = text::short_list(&conflicted);
                remarks.push(format!("The run would be rejected, since a conflict's markers are still in {files}."));
            }
        }
        let gets_verdict = run.report().is_none_or(|report| report.ending.gets_verdict());
        let has_passed = self.state.last_passing_change.as_ref() == Some(&change);
        // These checks are only advice for the agent. The verdict runs its own, whatever happens here.
        let checks = if gets_verdict && !has_passed { self.plan_checks(&change).ok() } else { None };
        Ok(Some(StopHookPlan {
            owes_report: run.report().is_none() && task.spec.report == ReportMode::Required,
            checks,
            remarks,
        }))
    }

    /// Returns the checks and deliverables for `checkrein agent check`.
    fn plan_checks(&self, change: &Change) -> Result<AgentCheckPlan> {
        let task = &self.job.task;
        let deliverables = deliverables::check_all(&self.job.task, &self.job.blobs, change)?;
        let mut findings = Findings { deliverables, ..Findings::default() };
        let runs = self.job.store.runs(task.key)?;
        verdict::check_required_actions(&actions::required_before_verdict(task, &runs), &runs, &mut findings);
        let mut plan = AgentCheckPlan {
            checks: self.job.current_spec()?.checks.into_iter().filter(Check::is_for_agent).collect(),
            deliverables: findings.deliverables,
            env: self.env.clone(),
            directory: task.checks_directory(),
        };
        rounds::adjust_agent_checks(self.job, &self.base, change, &mut plan)?;
        Ok(plan)
    }

    /// Returns the agent's change so far. It is used only for advice, so a change that cannot be read counts as empty.
    fn change_so_far(&self) -> Change {
        let Job { blobs, store, key, .. } = self.job;
        let read = || {
            let unapplied = self.job.collect(&self.base, CollectMode::Live)?.change;
            changes::join(blobs, &changes::applied_steps(blobs, &store.run(*key)?)?, &unapplied)
        };
        read().unwrap_or_default()
    }
}
