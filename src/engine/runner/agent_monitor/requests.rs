//! The agent's requests that do not wait for the developer.

use super::AgentMonitor;
use crate::agent::protocol::{AgentCheckPlan, AgentRequest, NamedCall, RunnerReply, StopHookPlan};
use crate::domain::change::Change;
use crate::domain::event::Event;
use crate::domain::run::{Ending, Findings, verdict};
use crate::domain::task::{Check, Reporting};
use crate::domain::text;
use crate::engine::actions::{self, tools};
use crate::engine::lessons::notes;
use crate::engine::rounds;
use crate::engine::runner::job::Job;
use crate::engine::tasks::proposals;
use crate::engine::verify::checks::look_for;
use crate::error::{Error, Result};
use crate::policy::arguments;
use crate::workspace::carry;
use crate::workspace::collect::CollectMode;

use tokio::sync::oneshot;

impl AgentMonitor<'_> {
    pub fn serve(&mut self, request: AgentRequest, reply: oneshot::Sender<RunnerReply>) -> Result<()> {
        match request {
            AgentRequest::Act(wanted) => self.desk.start(wanted, reply),
            request => drop(reply.send(self.answer(request)?)),
        }
        Ok(())
    }

    fn answer(&mut self, request: AgentRequest) -> Result<RunnerReply> {
        let Job { paths, store, task, key, .. } = self.job;
        let refused = |error: Error| RunnerReply::Refused(error.one_line());
        match request {
            AgentRequest::Tool(wanted) => return Ok(self.tool(wanted).map_or_else(refused, RunnerReply::Tool)),
            AgentRequest::Remember { text, lasts } => {
                let said = |gate| {
                    RunnerReply::Approved(Some(format!(
                        "proposed: it waits for the developer at gate {gate}, and you need not wait for that"
                    )))
                };
                return Ok(self
                    .job
                    .write(|_| notes::propose(paths, store, task, *key, &text, lasts))
                    .map_or_else(refused, said));
            }
            AgentRequest::Recall(words) => {
                let said = |notes: Vec<String>| {
                    RunnerReply::Brief(if notes.is_empty() {
                        "no note has any of those words".into()
                    } else {
                        notes.join("\n")
                    })
                };
                return Ok(notes::recall(paths, &task.project, &words).map_or_else(refused, said));
            }
            AgentRequest::Report(statement)
                if statement.ending == Ending::Done
                    && statement.next.as_deref().is_none_or(|it| it.trim().is_empty())
                    && self.job.run()?.has_next_round() =>
            {
                return Ok(RunnerReply::Refused(
                    "a round's report must give the next round its first step: report again, with --next TEXT".into(),
                ));
            }
            AgentRequest::Capabilities => {
                let [tools, spare] = tools::of(self.job, &self.grants)?;
                return Ok(RunnerReply::Capabilities {
                    tools,
                    requestable_tools: spare.iter().map(|(name, tool)| tool.in_words(name)).collect(),
                    actions: task.role.actions.iter().map(|(name, action)| action.in_words(name)).collect(),
                    propose: task.role.propose.clone(),
                });
            }
            AgentRequest::Propose { name, text } => {
                let said = |(id, gate)| {
                    format!("proposed {id}: it waits for the developer at gate {gate}, and you need not wait for that")
                };
                let proposed = self.job.write(|_| proposals::open(paths, store, task, *key, &name, &text));
                return Ok(proposed.map(said).map_or_else(refused, |said| RunnerReply::Approved(Some(said))));
            }
            AgentRequest::Brief => return Ok(RunnerReply::Brief(self.brief.clone())),
            AgentRequest::Checks => {
                return Ok(self.checks(&self.change()).map_or_else(refused, RunnerReply::Checks));
            }
            AgentRequest::Stopping => return self.stop().map(RunnerReply::Stopping),
            AgentRequest::Passed => self.memory.passed = Some(self.change()),
            AgentRequest::Report(statement) => {
                self.job
                    .commit([Event::Report { statement: statement.clone() }], |run| run.record_report(statement))?;
            }
            AgentRequest::SentBack(text) if !self.memory.was_sent_back => {
                self.memory.was_sent_back = true;
                self.job.journal.record(Event::SentBack { text });
            }
            AgentRequest::SentBack(_)
            | AgentRequest::Ask(_)
            | AgentRequest::Permission { .. }
            | AgentRequest::Act(_) => {}
        }
        Ok(RunnerReply::Recorded)
    }

    fn tool(&self, NamedCall { name, args, .. }: NamedCall) -> Result<AgentCheckPlan> {
        let [mut own, spare] = tools::of(self.job, &self.grants)?;
        let unknown = match spare.contains_key(&name) {
            true => Error::refused(format!("the role has no tool \"{name}\""))
                .hint(format!("ask for it: checkrein agent request --tool {name} --reason TEXT")),
            false => Error::refused(format!("there is no tool \"{}\"", text::shorten(&name, 80)))
                .suggest(&name, &own.keys().collect::<Vec<_>>()),
        };
        let tool = own.remove(&name).ok_or(unknown)?;
        let args = arguments::check(&tool.args, &args)
            .map_err(|why| Error::refused(format!("the tool {name} did not run: {why}")))?;
        let env = self
            .env
            .clone()
            .into_iter()
            .chain(args.iter().map(|(name, value)| (arguments::variable_name(name), value.clone())))
            .collect();
        self.filter.expect_tool(&tool.run);
        self.job.journal.record(Event::Tool { name: name.clone(), args });
        let checks = vec![Check { name, run: tool.run, timeout: tool.timeout, optional: false }];
        Ok(AgentCheckPlan { checks, deliverables: Vec::new(), env, directory: self.job.task.project.clone() })
    }

    fn stop(&self) -> Result<Option<StopHookPlan>> {
        let (task, run) = (&self.job.task, self.job.run()?);
        let is_halted = self.ledger.as_ref().is_some_and(|ledger| ledger.traffic().halt.is_some());
        if task.spec.interactive || self.memory.was_sent_back || is_halted {
            return Ok(None);
        }
        let change = self.change();
        let unheard = run
            .observed
            .denials
            .iter()
            .filter(|it| self.ledger.as_ref().is_none_or(|ledger| !ledger.model_has_seen(it)));
        let unheard = unheard
            .take(10)
            .map(|denial| format!("You may not have seen this: denied {}", text::shorten(&denial.to_string(), 600)));
        let contradiction = verdict::contradiction(&run, &change, run.start.began_with, task.role.may_write());
        let marked = if run.start.began_with.is_some() {
            carry::files_with_markers(&change, &self.job.blobs)
        } else {
            Vec::new()
        };
        let marked =
            (!marked.is_empty()).then(|| format!("a conflict's markers are still in {}", text::some_of(&marked)));
        let remarks = unheard
            .chain(
                contradiction.into_iter().chain(marked).map(|why| format!("The run would be rejected, since {why}.")),
            )
            .collect();
        let gets_verdict = run.report().is_none_or(|statement| statement.ending.gets_verdict());
        // These checks are only advice for the agent. The verdict runs its own, whatever happens here.
        let checks =
            (gets_verdict && self.memory.passed.as_ref() != Some(&change)).then(|| self.checks(&change).ok()).flatten();
        Ok(Some(StopHookPlan {
            owes_report: run.report().is_none() && task.spec.report == Reporting::Required,
            checks,
            remarks,
        }))
    }

    fn checks(&self, change: &Change) -> Result<AgentCheckPlan> {
        let task = &self.job.task;
        let deliverables = task.spec.deliver.iter().map(|it| look_for(self.job, it, change)).collect::<Result<_>>()?;
        let (mut findings, runs) = (Findings { deliverables, ..Findings::default() }, self.job.store.runs(task.key)?);
        verdict::look_for_actions(&actions::due_now(task, &runs), &runs, &mut findings);
        let mut advice = AgentCheckPlan {
            checks: task.spec.checks.clone(),
            deliverables: findings.deliverables,
            env: self.env.clone(),
            directory: task.project.clone(),
        };
        rounds::adjust_agent_checks(self.job, &self.base, change, &mut advice)?;
        Ok(advice)
    }

    /// As it is just now. It is only for advice, so one that cannot be read counts as empty.
    fn change(&self) -> Change {
        self.job
            .collect(&self.base, &Change::default(), CollectMode::Live)
            .map(|collected| collected.change)
            .unwrap_or_default()
    }
}
