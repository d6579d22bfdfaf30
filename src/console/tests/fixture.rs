//! A console for tests, with five sample tasks in different states.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossterm::event::{Event, KeyCode};
use jiff::{Timestamp, ToSpan};
use ratatui::Terminal;
use ratatui::backend::TestBackend;

use crate::config::library::DefinitionLibrary;
use crate::config::paths::Paths;
use crate::config::role;
use crate::console::board::{QueueCapacity, TaskBoard};
use crate::console::reading::diff::{DiffLayout, FileDiff};
use crate::console::reading::overview::{ClaimsData, ComparedRun, FormOptions, RolesData};
use crate::console::reading::{DataRequest, LoadedData, activity};
use crate::console::state::{ConsoleMessage, ConsoleState, Effect};
use crate::console::ui_config::UiConfig;
use crate::console::{StartScreen, update, view};
use crate::domain::change::{Change, ChangeSize, Digest, FileChange, FileKind, FileOp, FileVersion};
use crate::domain::event::{Event as RunEvent, RecordedEvent};
use crate::domain::gate::{Gate, GateId, GateKind, GateRequest};
use crate::domain::model::{TokenCounts, Usage};
use crate::domain::path::RelPath;
use crate::domain::queue;
use crate::domain::role::{Decision, Role};
use crate::domain::run::RunKey;
use crate::domain::run::{
    AgentReport, ChangeSummary, CheckResult, Ending, ExitStatus, Findings, Inspection, Judgement, Run, RunEnd, Verdict,
};
use crate::domain::task::attempts::tests::spec as default_spec;
use crate::domain::task::{Budget, Check, Task, TaskKey, TaskSpec, TaskState};
use crate::engine::{GroupedStats, HeldClaim, HistoryEntry, TaskStatus};
use crate::policy::queue::admission::{AdmissionState, QueueSnapshot};
use crate::terminal::emulator::Emulator;
use crate::terminal::player::ReplayTiming;

const NOW: Timestamp = Timestamp::constant(1_798_200_000, 0);
const PROJECT: &str = "/home/dev/shop";

pub struct TestConsole {
    pub state: ConsoleState,
    pub clock: Instant,
    /// Text that is appended to everything that could have come from a sandbox.
    hostile_text: &'static str,
    roles: Vec<Role>,
}

impl TestConsole {
    pub fn new(hostile_text: &'static str) -> Self {
        let paths = Paths { config: "/nowhere".into(), state: "/nowhere".into() };
        let library = DefinitionLibrary::open(&paths, PROJECT.as_ref());
        let roles = library.names(&role::ROLES).iter().map(|name| role::load(&library, name).unwrap()).collect();
        let state =
            ConsoleState::new(&StartScreen::Tasks(PROJECT.into()), UiConfig::default(), Some("/home/dev".into()));
        let mut console = Self { state, clock: Instant::now(), hostile_text, roles };
        let check = |failure: Option<&str>| CheckResult {
            name: "unit tests".into(),
            optional: false,
            hidden: false,
            tests: None,
            exit_code: Some(failure.map_or(0, |_| 1)),
            failure: failure.map(Into::into),
            millis: 1200,
            output: Digest::of(b""),
        };
        let finished = |failure: Option<&str>, minutes: i64| {
            let ended_at = NOW - minutes.minutes();
            let mut run = live_run();
            run.started_at = ended_at - 3.minutes();
            let summary = Some(format!("All tests pass.{hostile_text}"));
            run.record_report(AgentReport { ending: Ending::Done, summary, reason: None, next: None });
            let size = ChangeSize { files: 2, lines_added: 4, lines_removed: 3 };
            run.end_work(RunEnd::new(Ending::Done, None), ChangeSummary { size, ..Default::default() }, ended_at);
            let judgement = match failure {
                Some(how) => Judgement::Rejected { reason: format!("check `unit tests` {how}{hostile_text}") },
                None => Judgement::Verified,
            };
            let findings = Findings { checks: vec![check(failure)], ..Findings::default() };
            run.record_verdict(judgement, Inspection { objections: Vec::new(), findings });
            run.finish(ended_at);
            run
        };
        let queued = TaskStatus {
            waiting_for: Some("the claim db:staging, held by port-tests".into()),
            ..console.status(4, "tidy-billing", TaskState::Queued, None)
        };
        let tasks = vec![
            console.held(1, &[1]),
            console.status(2, "fix-rounding", TaskState::Review, Some(finished(None, 2))),
            console.status(3, "port-tests", TaskState::Running, Some(live_run())),
            queued,
            console.status(
                5,
                "write-report",
                TaskState::Failed,
                Some(finished(Some("failed with exit status 1"), 3000)),
            ),
        ];
        console.show(tasks);
        console
    }

    /// Returns a running task that waits at the gates with these ids.
    pub fn held(&self, key: i64, gates: &[i64]) -> TaskStatus {
        let gate = |id: &i64| {
            let request = GateRequest::new(
                GateKind::Command,
                format!("pip install babel{}", self.hostile_text.repeat(*id as usize * 9)),
                "commands.ask \"pip install\" (careful)".into(),
                "pip install".into(),
            );
            let request = GateRequest {
                cwd: Some(format!("{PROJECT}{}", self.hostile_text)),
                from: vec!["claude".into(), "bash".into()],
                ..request
            };
            Gate {
                id: GateId(*id),
                run: RunKey(key),
                request,
                opened_at: NOW,
                expires_at: Some(NOW + 28.minutes()),
                asker_gone: false,
                answer: None,
                answered_at: None,
            }
        };
        let waiting_for = gates.first().map(|id| format!("an answer at gate {id}"));
        TaskStatus {
            gates: gates.iter().map(gate).collect(),
            waiting_for,
            ..self.status(key, "add-locales", TaskState::Running, Some(live_run()))
        }
    }

    fn status(&self, key: i64, id: &str, state: TaskState, run: Option<Run>) -> TaskStatus {
        let checks = vec![Check::new("unit tests".into(), "python3 -m unittest".into(), Duration::ZERO)];
        let goal = Some(format!("See to {}, and keep the tests passing.{}", id.replace('-', " "), self.hostile_text));
        let budget = Budget { cost: Some(2.0), ..Budget::default() };
        let spec = TaskSpec { goal, command: None, agent: Some("claude".into()), checks, budget, ..default_spec() };
        let task = Task {
            key: TaskKey(key),
            id: id.into(),
            project: PROJECT.into(),
            state,
            added_at: NOW,
            spec,
            role: self.roles[0].clone(),
            submitter: Default::default(),
            resolved_agent: Default::default(),
            scheduling: Default::default(),
            retry: None,
        };
        TaskStatus {
            task,
            rank: None,
            runs: run
                .into_iter()
                .map(|mut run| {
                    run.key = RunKey(key);
                    run.task = TaskKey(key);
                    run
                })
                .collect(),
            gates: Vec::new(),
            paused: false,
            waiting_for: None,
            needs_user: false,
        }
    }

    /// Replaces the board with these tasks.
    pub fn show(&mut self, tasks: Vec<TaskStatus>) {
        let capacity =
            Some(QueueCapacity { admission: AdmissionState::Open, slots: 4, running: 2, queued: 1, spent: 1.84 });
        self.state.receive(ConsoleMessage::Board(TaskBoard { tasks, capacity, shut_down: false, alarms: Vec::new() }));
    }

    /// Draws repeatedly, until all the data that the screen requests has been delivered.
    pub fn draw(&mut self, columns: u16, rows: u16) -> TestBackend {
        let mut terminal = Terminal::new(TestBackend::new(columns, rows)).unwrap();
        let mut answered = Vec::new();
        loop {
            let drawn = terminal.draw(|frame| {
                self.state.prepare_frame(frame.area(), self.clock, NOW);
                self.state.drawn = view::draw(frame, &self.state);
            });
            drawn.unwrap();
            let mut requests = self.state.data_requests();
            requests.retain(|request| !answered.contains(request) && !matches!(request, DataRequest::Colours(_)));
            if requests.is_empty() {
                return terminal.backend().clone();
            }
            for request in &requests {
                self.state.receive(self.read(request.clone()));
            }
            answered.extend(requests);
        }
    }

    pub fn press(&mut self, key: KeyCode, after: Duration) -> Vec<Effect> {
        self.clock += after;
        update::input(&mut self.state, Event::Key(key.into()), self.clock)
    }

    /// Answers a request with sample data, as a reader thread would.
    fn read(&self, request: DataRequest) -> ConsoleMessage {
        let tasks = &self.state.board.tasks;
        let hostile_text = self.hostile_text;
        let finished = || {
            tasks
                .iter()
                .flat_map(|status| status.runs.iter().map(move |run| (&status.task, run)))
                .filter(|(_, run)| !run.is_live())
        };
        let frame = |size| {
            let mut emulator = Emulator::new(size);
            emulator.feed(format!("● Reading shop/total.py\r\n● 合計 is a cent short{hostile_text}\r\n$ ").as_bytes());
            emulator.frame(0, "")
        };
        ConsoleMessage::Data(match request {
            DataRequest::Forecasts(..) | DataRequest::Conflicts(..) | DataRequest::Group(..) => LoadedData::Nothing,
            DataRequest::Live(run, viewport) => return ConsoleMessage::Frame(run, frame(viewport.size)),
            DataRequest::Recording(run, viewport, _) => {
                LoadedData::Recording(run, frame(viewport.size), ReplayTiming { length: 180_000, next: None })
            }
            DataRequest::Activity { run, is_unfolded, filter, .. } => {
                LoadedData::Activity(run, activity::entries(&self.events(), is_unfolded, &filter))
            }
            DataRequest::Diff { run, width, is_split, .. } => {
                LoadedData::Diff(DiffLayout::new(run, self.files(), width, is_split))
            }
            DataRequest::Outputs(outputs) => LoadedData::Outputs(
                outputs.into_iter().map(|digest| (digest, vec![format!("Ran 12 tests{hostile_text}")])).collect(),
            ),
            DataRequest::Claims(_) => {
                let claim = |resource: &str, waiting| HeldClaim {
                    resource: format!("{resource}{hostile_text}"),
                    task: "port-tests".into(),
                    run: "port-tests.1".into(),
                    project: PROJECT.into(),
                    expires_at: Some(NOW + 24.seconds()),
                    waiting,
                };
                let running = vec![
                    queue::QueueEntry {
                        key: TaskKey(3),
                        id: String::new(),
                        scheduling: Default::default(),
                        since: NOW,
                        tries: 0
                    };
                    2
                ];
                let mut queue = QueueSnapshot {
                    running,
                    spent: 1.84,
                    free_memory: Some(6 << 30),
                    free_disk: Some(80 << 30),
                    ..QueueSnapshot::default()
                };
                queue.rules.daily_cost = Some(20.0);
                LoadedData::Claims(Box::new(ClaimsData {
                    claims: vec![claim("task:port-tests", vec![]), claim("db:staging", vec!["tidy-billing".into()])],
                    queue,
                }))
            }
            DataRequest::Roles(project, _) => {
                let all = self.roles.iter().map(|role| (role.name.clone(), Ok((role.clone(), Vec::new())))).collect();
                LoadedData::Roles(RolesData {
                    project,
                    all,
                    rule_counts: [("commands.ask \"pip install\" (careful)".into(), 3)].into(),
                })
            }
            DataRequest::History(search, _) => LoadedData::History(
                search,
                finished()
                    .map(|(task, run)| HistoryEntry {
                        id: task.run_id(1),
                        project: task.project.clone(),
                        role: task.role.name.clone(),
                        subject: task.spec.subject(),
                        run: run.clone(),
                    })
                    .collect(),
            ),
            DataRequest::Comparison(runs) => {
                let change = |run: &Run| {
                    Change::from_files(
                        self.files().iter().take(run.key.0 as usize - 1).map(|file| file.change.clone()).collect(),
                    )
                };
                let side = |key| {
                    finished()
                        .find(|(_, run)| run.key == key)
                        .map(|(task, run)| ComparedRun { task: task.clone(), run: run.clone(), change: change(run) })
                        .unwrap()
                };
                LoadedData::Comparison(Box::new(runs.map(side)))
            }
            DataRequest::ListeningPorts(..) => LoadedData::Nothing,
            DataRequest::Stats(_) => {
                let mut summary = GroupedStats::default();
                for (_, run) in finished() {
                    let groups = [
                        (&mut summary.agents, "claude".into()),
                        (&mut summary.roles, "careful".into()),
                        (&mut summary.projects, PROJECT.into()),
                        (&mut summary.days, run.started_at.strftime("%F").to_string()),
                    ];
                    for (group, name) in groups {
                        group.entry(name).or_default().add(run, &[]);
                    }
                    summary.all.add(run, &[]);
                }
                LoadedData::Stats(Box::new(summary), Vec::new())
            }
            DataRequest::FormOptions(_) => LoadedData::FormOptions(FormOptions {
                agents: vec!["claude".into()],
                roles: vec!["coder".into()],
                suggested_check: "cargo test".into(),
                inherited_checks: Vec::new(),
            }),
            DataRequest::Colours(_) | DataRequest::Features(..) => LoadedData::Nothing,
        })
    }

    fn files(&self) -> Vec<Arc<FileDiff>> {
        let total = format!(
            "from decimal import Decimal\n{}def cents(amount):\n    return int(amount * 100)\n",
            "\n".repeat(9)
        );
        let fixed = total.replace("import Decimal", "import ROUND_HALF_UP, Decimal").replace(
            "int(amount * 100)",
            &format!("int((amount * 100).quantize(1, rounding=ROUND_HALF_UP)){}", self.hostile_text),
        );
        let file = |path: &str, old: &str, new: &str| {
            let [before, after] = [old, new]
                .map(|text| Some(FileVersion { kind: FileKind::file(0o644), content: Digest::of(text.as_bytes()) }));
            Arc::new(FileDiff::from_contents(
                FileChange { path: RelPath::new(format!("{path}{}", self.hostile_text)), old: before, new: after },
                old.as_bytes(),
                new.as_bytes(),
            ))
        };
        vec![
            file("shop/total.py", &total, &fixed),
            file("tests/test_total.py", "assert cents(1.005) == 100\n", "assert cents(1.005) == 101\n"),
        ]
    }

    fn events(&self) -> Vec<RecordedEvent> {
        let command = |line: &str, pid, parent, decision| RunEvent::Command {
            argv: line.split(' ').map(Into::into).collect(),
            cwd: PROJECT.into(),
            decision,
            rule: String::new(),
            program: String::new(),
            pid,
            parent,
        };
        let exit = |pid, code| RunEvent::Exit { pid, exit: Some(ExitStatus::Code(code)) };
        let events = [
            RunEvent::Step { name: "agent".into(), command: "claude -p".into() },
            command("claude -p", 2, 1, Decision::Allow),
            command("git status", 3, 2, Decision::Allow),
            command("rg --files", 4, 2, Decision::Allow),
            RunEvent::Prompt { role: "user".into(), text: String::new() },
            RunEvent::ModelCall {
                model: "sonnet".into(),
                tokens: live_run().usage.unwrap().tokens,
                cost: None,
                millis: 1,
                is_whole: true,
                text: format!("I will run the tests.{}", self.hostile_text),
            },
            command("bash -c make", 5, 2, Decision::Allow),
            command("python3 -m unittest", 6, 5, Decision::Allow),
            exit(6, 1),
            exit(5, 2),
            RunEvent::File {
                path: RelPath::new("shop/total.py"),
                action: FileOp::Write,
                decision: Decision::Allow,
                rule: String::new(),
                pid: 2,
            },
            RunEvent::Connection { host: "pypi.org".into(), port: 443, decision: Decision::Deny, rule: String::new() },
            command("sudo true", 7, 2, Decision::Deny),
            exit(2, 0),
            RunEvent::Verdict { verdict: Verdict::Verified, reason: None },
        ];
        events
            .into_iter()
            .zip(1..)
            .map(|(event, seq)| RecordedEvent {
                seq,
                at: NOW - 5.minutes() + (seq * 9).seconds(),
                event,
                hash: String::new(),
            })
            .collect()
    }
}

fn live_run() -> Run {
    let usage = Usage {
        model_calls: 9,
        tokens: TokenCounts { input_tokens: 40_000, output_tokens: 1200, ..TokenCounts::default() },
        cost: Some(0.46),
    };
    let mut run = Run::admit(TaskKey::default(), 1, None, NOW - 252.seconds());
    run.start_working();
    run.start.source = Some(Digest::of(b""));
    run.usage = Some(usage);
    run
}
