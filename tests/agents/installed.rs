//! Sets up one of the agents from `.ci/try-agents` for the test's user.

use crate::support::*;

/// An installed agent, and the scripted model that it calls.
pub struct Agent {
    pub name: &'static str,

    pub model: Model,
}

impl Agent {
    /// Links the agent into `~/bin`, exports made-up keys for Anthropic, OpenAI and Gemini, and starts the scripted
    /// model.
    pub fn install(world: &World, name: &'static str) -> Self {
        let directory =
            std::env::var("CHECKREIN_TEST_AGENTS").expect("this suite needs the agents that .ci/try-agents installs");
        let program = format!(
            "{directory}/{name}/{}/{name}",
            if matches!(name, "aider" | "mini") { "bin" } else { "node_modules/.bin" }
        );
        let node = if matches!(name, "qwen" | "pi") { "node22/bin/node" } else { "bin/node" };
        world.shell(&format!("test -x {program}; mkdir ~/bin; ln -s {program} {directory}/{node} ~/bin/"));
        for variable in ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"] {
            world.export(variable, KEY);
        }
        let model = Model::start(world, []);
        model.state().every_call_is_a_turn = name == "aider";
        Self { name, model }
    }

    /// Returns the model's steps that make the agent write `file`, run `command` and report.
    pub fn job(&self, world: &World, file: &str, command: &str) -> Vec<Step> {
        let path = world.project.join(file).display().to_string();
        let steps = vec![Step::Write(path, "made\n".into()), Step::shell(command), Step::Report];
        match self.name {
            "mini" => [steps, vec![Step::shell("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")]].concat(),
            "aider" => vec![Step::Say(format!(
                "{file}\n```\n<<<<<<< SEARCH\n=======\nmade\n>>>>>>> REPLACE\n```\n\n```bash\n{command}\ncheckrein agent report done\n```\n"
            ))],
            _ => [steps, vec![Step::say("That is all.")]].concat(),
        }
    }

    /// Has the agent do a job on the worker `box`, and calls `inspect` before its last reply.
    pub fn work_on_worker(&self, world: &World, inspect: impl FnOnce()) {
        let mut steps = self.job(world, "made.txt", "touch ran.txt; env > ~/seen; cat /proc/[0-9]*/environ >> ~/seen");
        let turns = steps.len();
        let last = steps.pop().unwrap();
        self.model.script("", steps.into_iter().chain([Step::Stalled(Box::new(last))]));
        self.add(world, "work", &["--on", "box", "--check", "grep made made.txt && test -e ran.txt"]);
        self.model.turn(turns);
        inspect();
        self.model.release();
        let run = self.verified(world, "work");
        assert_eq!((text(&run["worker"]), text(&run["summary"])), ("box", "by MCP"));
        self.model.assert_metered(&run);

        // The conversation comes back, so a retry continues it.
        self.model.script("", [Step::Report, Step::say("That is all.")]);
        world.checkrein(&["retry", "work"]);
        self.verified(world, "work");
        assert_contains(self.model.turn(turns + 1), "cat /proc/[0-9]*/environ");
        world.checkrein(&["apply", "work"]);
        assert_eq!(world.read("made.txt"), "made\n");
        world.checkrein(&["audit"]);
    }

    #[track_caller]
    pub fn add(&self, world: &World, id: &str, flags: &[&str]) {
        let goal = format!("-Make the file for '{id}', with \"quotes\" and $(no) shell.");
        world.checkrein(&[&["add", "--id", id, "--agent", self.name, "--goal", &goal], flags].concat());
    }

    /// Waits for the task's run, which must be verified with no gate or denial on the way.
    #[track_caller]
    pub fn verified(&self, world: &World, id: &str) -> Value {
        eventually(|| {
            assert_eq!(world.json(&["gates"]), json!([]));
            let is_over = !matches!(text(&world.state_of(id)), "queued" | "running");
            if is_over { Ok(()) } else { Err(world.checkrein(&["events", id]) + &world.checkrein(&["log", id])) }
        });
        let run = world.latest_run(id);
        let evidence = world.checkrein(&["events", id]) + &world.checkrein(&["log", id]);
        assert_eq!(
            (text(&run["verdict"]), &run["denials"], &run["notes"]),
            ("verified", &json!([]), &json!([])),
            "{run:#}\n{evidence}"
        );
        run
    }
}

/// An agent can recover from a refused request and still finish, so each scenario ends with this check.
impl Drop for Agent {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.model.state().violations, [""; 0], "a real API would refuse these requests");
        }
    }
}
