//! Tests the manual: runs its shell examples against the real binary, validates its TOML examples, and follows its links.
//!
//! Each page that has shell examples has one test here, which must run all of them in the page's order. An example that
//! no test can run is listed in [`NOT_RUN`] with the reason. Any other example that is left out fails a test.

use std::collections::VecDeque;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::*;

const BUILDS_CHECKREIN: &str = "it builds, formats or installs checkrein's own source";
const RUNS_TESTS: &str = "it runs a test suite, which would start this test again or take too long";
const NEEDS_DOWNLOADS: &str = "it downloads other programs, or needs them";

/// The shell examples that no test runs, each with the reason. A shell still parses them. A command of checkrein itself
/// is never listed here, because a stand-in can replace the agent that it needs.
const NOT_RUN: [(&str, &str); 21] = [
    ("cargo build", BUILDS_CHECKREIN),
    ("cargo fmt", BUILDS_CHECKREIN),
    ("cargo clippy --locked --all-targets -- -D warnings", BUILDS_CHECKREIN),
    ("cargo install --locked --path .", BUILDS_CHECKREIN),
    ("cargo test", RUNS_TESTS),
    ("cargo test --lib policy::mask", RUNS_TESTS),
    ("cargo test --test product manual::", RUNS_TESTS),
    ("cargo test --test product manual::every_link_leads_to_a_file_and_heading", RUNS_TESTS),
    ("cargo test --test pictures", RUNS_TESTS),
    ("INSTA_UPDATE=always cargo test --lib", RUNS_TESTS),
    ("CHECKREIN_TEST_CASES=10000 cargo test --release --test product chaos", RUNS_TESTS),
    ("CHECKREIN_TEST_CASES=500 cargo test --test product seeded_race", RUNS_TESTS),
    (".ci/try-fuzz 60", RUNS_TESTS),
    ("CHECKREIN_TEST_TOOLS=/tmp/test-tools cargo test --test tools verdicts::", RUNS_TESTS),
    (".ci/gather-tools /tmp/test-tools \"$(command -v pip)\"", NEEDS_DOWNLOADS),
    (".ci/try-kernel", NEEDS_DOWNLOADS),
    ("benches/gather-peers /tmp/peers", NEEDS_DOWNLOADS),
    ("export CHECKREIN_BENCH_PEERS=/tmp/peers", NEEDS_DOWNLOADS),
    ("cargo bench --bench peers", NEEDS_DOWNLOADS),
    ("cargo bench --bench peers -- --tenfold queue", NEEDS_DOWNLOADS),
    (".ci/try-cluster cargo bench --offline --bench peers -- job", NEEDS_DOWNLOADS),
];

/// Declares the test of each page that has shell examples, and lists those pages in `TESTED_PAGES`.
macro_rules! page_tests {
    ($($path:literal => $test:ident),+ $(,)?) => {
        const TESTED_PAGES: &[&str] = &[$($path),+];

        mod examples {
            $(fn $test(world: &super::World) {
                // The text is compiled in, because the test's other user may not be able to read the checkout.
                let mut page = super::Page::new(world, include_str!(concat!("../../", $path)));
                super::$test(world, &mut page);
                assert!(page.remaining.is_empty(), "these examples of {} were not run: {:#?}", $path, page.remaining);
            })+
            as_root_and_as_user!($($test),+);
        }
    };
}

page_tests!(
    "README.md" => readme,
    "CONTRIBUTING.md" => contributing,
    "docs/actions.md" => actions,
    "docs/agents.md" => agents,
    "docs/day.md" => day,
    "docs/evidence.md" => evidence,
    "docs/first-task.md" => first_task,
    "docs/install.md" => install,
    "docs/landing.md" => landing,
    "docs/lessons.md" => lessons,
    "docs/pull-requests.md" => pull_requests,
    "docs/review.md" => review,
    "docs/roles.md" => roles,
    "docs/tasks.md" => tasks,
    "docs/toolchains.md" => toolchains,
    "docs/troubleshooting.md" => troubleshooting,
    "docs/verdict.md" => verdict,
    "docs/workers.md" => workers,
    "sample-tasks/README.md" => samples,
);

/// The shell examples of one page that its test has not run yet.
struct Page<'a> {
    world: &'a World,
    remaining: VecDeque<&'static str>,
}

impl<'a> Page<'a> {
    /// Collects the page's examples, and puts the binary under test on the PATH.
    fn new(world: &'a World, markdown: &'static str) -> Self {
        world.shell("mkdir -p ~/bin; ln -s \"$CHECKREIN\" ~/bin/checkrein");
        // This stand-in makes `cargo run --` start the binary under test, and `cargo test` check the project's rounding.
        let cargo =
            "#!/bin/sh\n[ \"$1\" = test ] && exec grep -q HALF_UP shop/total.py\nshift 2; exec checkrein \"$@\"\n";
        world.install_script("cargo", cargo);
        Self { world, remaining: runnable_examples(markdown).into() }
    }

    /// Takes the page's next example. `start` is how the example must begin, so that a test can be read on its own.
    #[track_caller]
    fn next(&mut self, start: &str) -> &'static str {
        let example = self.remaining.pop_front().unwrap_or("the end of the page");
        assert!(example.starts_with(start), "the test expects `{start}`, but the page has `{example}`");
        example
    }

    /// Runs the next example in the project, checks its exit status, and returns its standard output.
    #[track_caller]
    fn run(&mut self, start: &str, exit_status: i32) -> String {
        let example = self.next(start);
        let output = World::output_of(self.world.command("sh").args(["-c", example]));
        assert_eq!(output.code, exit_status, "{example}: {output:?}");
        output.stdout
    }

    /// Starts the next example on a terminal.
    #[track_caller]
    fn run_in_terminal(&mut self, start: &str) -> Terminal {
        Terminal::start(self.world, &["/bin/sh", "-c", &format!("exec {}", self.next(start))])
    }
}

const ROUNDS_DOWN: &str = "ROUNDING = 'ROUND_DOWN'\n";
const ROUNDS_HALF_UP: &str = "ROUNDING = 'ROUND_HALF_UP'\n";

/// Commits the small Python project that the manual's examples speak of. Its tests pass.
fn commit_shop(world: &World) {
    world.write("shop/total.py", ROUNDS_DOWN);
    world.write("tests/__init__.py", "");
    world.write(
        "tests/test_total.py",
        "import unittest\nfrom shop import total\n\nclass Total(unittest.TestCase):\n    def test_rounds(self):\n        \
         self.assertIn('ROUND', total.ROUNDING)\n",
    );
    world.shell("git add -A; git commit -qm Shop");
}

/// Installs a script under the name of Claude Code, with a made-up key for the scripted model. When it is headless, the
/// script prints its arguments, fixes the rounding and reports. When it is interactive, it runs one typed line.
fn install_stand_in_agent(world: &World) -> Model {
    let script = r#"#!/bin/sh
case " $* " in *" --print "*) ;; *) echo "stand-in is ready"; read -r line; eval "$line"; exit ;; esac
echo "$*"
sed -i s/ROUND_DOWN/ROUND_HALF_UP/ shop/total.py
checkrein agent report done --summary "Totals round half up"
"#;
    world.install_script("claude", script);
    world.export("ANTHROPIC_API_KEY", KEY);
    Model::start(world, [])
}

/// Copies the samples to `sample-tasks/` in the project, where a checkout of checkrein has them.
fn copy_samples(world: &World) {
    static SAMPLES: include_dir::Dir<'_> = include_dir::include_dir!("$CARGO_MANIFEST_DIR/sample-tasks");
    fs::create_dir(world.project.join("sample-tasks")).unwrap();
    SAMPLES.extract(world.project.join("sample-tasks")).unwrap();
}

/// Waits until the demo shows its samples, and then leaves it.
fn leave_demo(mut demo: Terminal) {
    demo.see("drop-legacy").see("fix-rounding").press("q");
    assert_eq!(demo.exit_code(), 0);
}

fn readme(world: &World, page: &mut Page) {
    leave_demo(page.run_in_terminal("cargo run -- demo"));

    commit_shop(world);
    let _model = install_stand_in_agent(world);
    assert_eq!(page.run_in_terminal("checkrein init").exit_code(), 0);
    page.run("checkrein add --id cents", 0);
    assert_eq!(world.wait("cents")["verdict"], "verified");
    assert_eq!(page.run_in_terminal("checkrein").see("cents").press("q").exit_code(), 0);
    page.run("checkrein apply cents", 0);
    assert_eq!(world.read("shop/total.py"), ROUNDS_HALF_UP);
}

fn first_task(world: &World, page: &mut Page) {
    commit_shop(world);
    let hello = world.project.join("HELLO.md");

    page.run("checkrein init", 0);
    page.run("checkrein run --id hello", 0);
    let run = world.latest_run("hello");
    assert_eq!(run["verdict"], "verified");
    assert_eq!(run["checks"][0]["name"], "python3 -m unittest");
    assert_eq!(run["deliverables"][0]["met"], true);
    assert!(!hello.exists());

    assert_contains(page.run("checkrein list", 0), "hello");
    assert_eq!(world.state_of("hello"), "review");
    assert_contains(page.run("checkrein diff hello", 0), "+Hello from a sandbox\n");
    page.run("checkrein apply hello", 0);
    assert_eq!(world.read(&hello), "Hello from a sandbox\n");
    assert_eq!(world.shell("git diff --cached --name-only"), "");
    page.run("checkrein undo hello", 0);
    assert!(!hello.exists());

    page.run("checkrein run --id empty", 1);
    let run = world.latest_run("empty");
    assert_eq!(run["verdict"], "rejected");
    assert_eq!(run["checks"].as_array().unwrap().len(), 1);
    page.run("checkrein apply empty", 1);
    assert!(!world.project.join("EMPTY.md").exists());
    page.run("checkrein discard empty", 0);
    assert_eq!(world.latest_run("empty")["stage"], "discarded");

    page.run("checkrein add --id push", 0);
    assert_eq!(world.wait_for_gate("push").1["subject"], "git push");
    assert_contains(page.run("checkrein gates", 0), "git push");
    page.run("checkrein deny", 0);
    page.run("checkrein wait push", 1);
    assert_eq!(world.state_of("push"), "failed");
    assert_contains(page.run("checkrein log push", 0), "Not from a task");

    let _model = install_stand_in_agent(world);
    assert_contains(page.run("checkrein agents", 0), "ANTHROPIC_API_KEY");
    page.run("checkrein add --id cents", 0);
    assert_eq!(world.wait("cents")["verdict"], "verified");
    assert_eq!(page.run_in_terminal("checkrein").see("cents").press("q").exit_code(), 0);
}

fn install(world: &World, page: &mut Page) {
    page.run("checkrein doctor", 0);
    leave_demo(page.run_in_terminal("checkrein demo"));

    page.run("mkdir", 0);
    page.run("checkrein generate completions", 0);
    assert_contains(world.read(world.home.join(".local/share/bash-completion/completions/checkrein")), "_checkrein()");
    page.run("checkrein generate man", 0);
    assert!(world.home.join(".local/share/man/man1/checkrein-apply.1").exists());
    page.run("checkrein generate schema", 0);
    let schema: Value = serde_json::from_str(&world.read("task.schema.json")).unwrap();
    assert!(schema["properties"]["goal"].is_object());
}

fn day(world: &World, page: &mut Page) {
    commit_shop(world);
    world.shell(
        "git init -q --bare ../origin; git remote add origin ../origin; git push -q origin main main:release
        git rm -q notes.txt; git commit -qm 'Not in the release'",
    );
    let _model = install_stand_in_agent(world);

    assert_eq!(page.run_in_terminal("checkrein init").exit_code(), 0);
    assert_contains(world.read(".checkrein/project.toml"), "python3 -m unittest");
    let mut agent = page.run_in_terminal("checkrein open");
    assert_eq!(agent.see("stand-in is ready").press("touch typed\r").exit_code(), 0);
    assert_eq!(changed_paths(&world.wait("claude")), ["typed"]);

    page.run("checkrein add --id cents", 0);
    page.run("checkrein add --id port", 0);
    assert_eq!(world.wait("cents")["verdict"], "verified");
    let port = world.wait("port");
    assert_eq!(port["verdict"], "verified");
    assert_eq!(port["commit"], world.shell("git rev-parse origin/release").trim());

    page.run("checkrein apply cents --branch", 0);
    assert_eq!(world.shell("git -C ../origin show fix/cents:shop/total.py"), ROUNDS_HALF_UP);
    assert_eq!(world.read("shop/total.py"), ROUNDS_DOWN);
}

fn agents(world: &World, page: &mut Page) {
    commit_shop(world);
    let _model = install_stand_in_agent(world);

    assert_contains(page.run("checkrein agents", 0), "bin/claude");
    let id = page.run("checkrein add", 0);
    let id = id.trim();
    let first = world.wait(id);
    assert_eq!(first["verdict"], "verified");
    assert_eq!(first["checks"][0]["name"], "cargo test");

    page.run("checkrein retry", 0);
    assert_eq!(world.wait(id)["id"], format!("{id}.2"));
    assert_contains(world.checkrein(&["log", id]), "Round half up, not half to even.");
}

fn tasks(world: &World, page: &mut Page) {
    let report = page.next("checkrein agent report done");
    let run = world.run("done", &["--report", "required"], &format!("touch made; {report}"));
    assert_eq!(run["ending"], "done");
    assert_eq!(run["summary"], "Totals round half up");

    let run = world.run("gave-up", &[], page.next("checkrein agent report gave-up"));
    assert_eq!(run["ending"], "gave-up");
    assert_eq!(world.state_of("gave-up"), "failed");
}

fn review(world: &World, page: &mut Page) {
    let lines = |first: &str, last: &str| format!("{first}\n{}{last}\n", "middle\n".repeat(20));
    world.write("shop/total.py", lines("old", "old"));
    world.run("cents", &["--check", "true"], "sed -i s/old/new/ shop/total.py; mkdir docs; touch docs/total.md other");

    assert_eq!(page.run("checkrein diff cents", 0).matches("\n@@").count(), 2);
    page.run("checkrein apply cents", 0);
    assert_eq!(world.read("shop/total.py"), lines("new", "new"));
    page.run("checkrein undo cents", 0);
    assert_eq!(world.read("shop/total.py"), lines("old", "old"));

    page.run("checkrein apply cents docs/ --hunk", 0);
    assert_eq!(world.read("shop/total.py"), lines("old", "new"));
    assert!(world.project.join("docs/total.md").exists());
    assert!(!world.project.join("other").exists());
}

fn landing(world: &World, page: &mut Page) {
    commit_shop(world);
    let _model = install_stand_in_agent(world);
    for id in ["code", "docs"] {
        world.run(id, &["--check", "true"], &format!("echo {id} >> notes.txt"));
    }

    assert_contains(page.run("checkrein list", 0), "collides with");
    page.run("checkrein land --all", 1);
    world.export("EDITOR", "sed -i '/^[<=>]/d'");
    page.run("checkrein apply docs --resolve", 0);
    assert!(world.read("notes.txt").ends_with("ten\ncode\ndocs\n"));

    assert_eq!(page.run("checkrein add --id leap", 0), "leap-1\nleap-2\nleap-3\n");
    world.install_script("codex", "#!/bin/sh\n");
    world.export("OPENAI_API_KEY", KEY);
    let candidates = page.run("checkrein add --goal", 0);
    assert_eq!(candidates.lines().count(), 2);
    for id in candidates.lines().chain(["leap-1", "leap-2", "leap-3"]) {
        world.wait(id);
    }
    assert_contains(page.run("checkrein show leap-1", 0), "leap-3");
    assert_eq!(page.run("checkrein diff leap-1 leap-3", 0), "");
}

/// A forge with one issue. Its pull request exists once it has been opened, and then has one comment.
const STAND_IN_FORGE: &str = r#"[commands]
repository = """echo '{"url": "https://forge.example/acme/shop"}'"""
issue = """echo '{"number": 12, "url": "https://forge.example/acme/shop/issues/12", "title": "Totals are short"}'"""
issue_comments = "true"
find_pull_request = """[ ! -e ~/opened ] || echo '{"number": 13}'"""
open_pull_request = "touch ~/opened; echo https://forge.example/acme/shop/pull/13"
pull_request = """echo '{"number": 13, "url": "", "title": "", "state": "open", "branch": "issue-12", "commit": ""}'"""
pull_request_comments = """echo '{"id": "1", "body": "Say why."}'"""
resolved_threads = "true"
jobs = "true"
"#;

fn pull_requests(world: &World, page: &mut Page) {
    commit_shop(world);
    crate::apply::shared_branches::share_project(world);
    let _model = install_stand_in_agent(world);
    let script = "#!/bin/sh\necho \"$*\"; git merge -q main; touch $CHECKREIN_RUN; checkrein agent report done\n";
    world.install_script("claude", script);
    world.write_config("forges/github.toml", STAND_IN_FORGE);

    page.run("checkrein add --issue 12", 0);
    world.wait("issue-12");
    assert_contains(page.run("checkrein apply issue-12 --push", 0), "/pull/13");
    page.run("checkrein retry issue-12 --feedback", 0);
    world.wait("issue-12");
    assert_contains(world.checkrein(&["log", "issue-12"]), "> Say why.");
    page.run("checkrein apply issue-12 --push", 0);
    assert_eq!(world.shell("git -C ../remote diff --name-only main issue-12"), "issue-12.1\nissue-12.2\n");

    world.shell("git rm -q notes.txt; git commit -qm Later");
    page.run("checkrein add --id sync", 0);
    world.wait("sync");
    page.run("checkrein apply sync", 0);
    world.shell("git merge-base --is-ancestor main origin/feature");
}

fn verdict(world: &World, page: &mut Page) {
    world.write("Makefile", "test:\n\ttest -e made\n");
    world.write(".checkrein/project.toml", "[[check]]\nrun = 'test -e notes.txt'");
    world.checkrein(&["trust", "--yes"]);
    world.run("cents", &["--check", "true"], "touch made");
    assert_contains(page.run("checkrein verify cents", 0), "true: passed");
    assert_contains(page.run("checkrein verify cents --check", 0), "make test: passed");
    assert_contains(page.run("checkrein verify cents --refresh", 0), "test -e notes.txt: passed");
}

fn workers(world: &World, page: &mut Page) {
    let _worker = worker::FakeWorker::start(world, "[workers.devbox]\nssh = 'devbox'");
    assert_contains(page.run("checkrein doctor --on", 0), "Tasks can run on devbox.");
    assert_contains(page.run("checkrein run --on", 0), "on the worker devbox");
}

fn roles(world: &World, page: &mut Page) {
    assert_contains(page.run("checkrein explain --role careful", 0), "commands.ask \"npm install\"");
    assert_contains(page.run("checkrein explain --write", 0), "files.write \"**\"");

    world.add("asks", &[], page.next("checkrein agent ask"));
    world.checkrein(&["answer", &world.wait_for_gate("asks").0, "The newer one"]);
    assert_eq!(world.wait("asks")["exit_code"], 0);
    assert_contains(world.checkrein(&["log", "asks"]), "The newer one");

    // A reviewer may write no source, so the write succeeds only because of the request.
    let request = page.next("checkrein agent request");
    world.add("requests", &["--role", "reviewer"], &format!("{request} && mkdir docs && touch docs/api.md"));
    let (id, gate) = world.wait_for_gate("requests");
    assert_eq!(gate["kind"], "request");
    world.checkrein(&["approve", &id]);
    assert_eq!(changed_paths(&world.wait("requests")), ["docs/api.md"]);
}

fn actions(world: &World, page: &mut Page) {
    // An action that dies by a signal and has no `confirm` has an unknown outcome.
    world.write_config("roles/publisher.toml", "[actions.publish]\nrun = 'kill -KILL $$'\napproval = 'allow'");
    let run = world.run("report", &["--role", "publisher"], "checkrein agent act publish");
    assert_eq!(run["actions"][0]["stage"], "unknown");
    assert_eq!(world.state_of("report"), "unknown");

    page.run("checkrein resolve report --happened", 0);
    assert_eq!(world.json(&["show", "report"])["runs"][0]["actions"][0]["stage"], "confirmed");
}

fn lessons(world: &World, page: &mut Page) {
    world.run_in_sandbox("remembers", page.next("checkrein agent remember"));
    world.approve_next_gate("remembers");
    assert_contains(world.run_in_sandbox("recalls", page.next("checkrein agent recall")), "The tests need TZ=UTC");
    assert_contains(page.run("checkrein notes", 0), "The tests need TZ=UTC");
    assert!(world.json(&["notes"])[0]["expires_at"].is_string());
}

fn evidence(world: &World, page: &mut Page) {
    copy_samples(world);
    let _model = install_stand_in_agent(world);

    // The stand-in reports done without solving any of the four challenges.
    page.run("checkrein trial", 0);
    let stats = &world.json(&["stats"])["all"];
    assert_eq!(stats["runs"], 20);
    assert_eq!(stats["false_done"], 20);
}

fn toolchains(world: &World, page: &mut Page) {
    commit_shop(world);
    assert_contains(page.run("checkrein init", 0), "✓ python3 -m unittest: passed");
    world.shell("rm -r .checkrein; mkdir web; mv shop tests web/");
    assert_contains(page.run("checkrein init --dir web", 0), ", 1 test\n");
}

fn troubleshooting(world: &World, page: &mut Page) {
    world.run("fix", &["--check", "test -e fixed.txt"], "echo Fixing; touch fixed.txt");

    page.run("checkrein doctor", 0);
    assert_contains(page.run("checkrein list", 0), "fix");
    assert_contains(page.run("checkrein show fix", 0), "test -e fixed.txt");
    assert_contains(page.run("checkrein log fix", 0), "Fixing");
    page.run("CHECKREIN_LOG=debug checkrein apply fix", 0);
    assert!(world.project.join("fixed.txt").exists());
    assert_contains(world.take_log(), "run{id=fix.1}:operation{id=1 kind=apply}");
}

fn samples(world: &World, page: &mut Page) {
    copy_samples(world);
    // The page names the default config directory, and a test has its own.
    world.shell("mkdir -p ~/.config $CHECKREIN_HOME/config; ln -s $CHECKREIN_HOME/config ~/.config/checkrein");

    page.run("mkdir", 0);
    page.run("cp sample-tasks/roles/", 0);
    page.run("checkrein -C sample-tasks/fix-rounding run", 0);
    assert_eq!(world.latest_run("fix-rounding")["verdict"], "verified");
}

fn contributing(world: &World, page: &mut Page) {
    page.run("cargo run -- doctor", 0);

    page.run("CHECKREIN_LOG=debug checkrein run --id fix", 0);
    page.run("CHECKREIN_LOG=debug checkrein apply fix", 0);
    assert!(world.project.join("fixed.txt").exists());
    assert_contains(world.take_log(), "run{id=fix.1}");
    assert_contains(page.run("checkrein show fix", 0), "fixed.txt");
    assert_contains(page.run("checkrein events fix", 0), "touch fixed.txt");
    page.run("checkrein log fix", 0);

    world.shell("mkdir docs");
    page.run("cargo run -- generate reference", 0);
    assert_contains(world.read("docs/reference.md"), "checkrein apply");
}

#[test]
fn every_shell_example_is_run_or_has_a_reason_not_to_be() {
    let pages = read_pages();
    for (path, markdown) in &pages {
        for (language, _) in code_blocks(markdown) {
            assert!(["sh", "toml", "json", "text"].contains(&language), "{path:?} has a block of {language:?}");
        }
        let is_tested = TESTED_PAGES.iter().any(|tested| path == &checkout().join(tested));
        let examples = runnable_examples(markdown);
        assert!(is_tested || examples.is_empty(), "{path:?} needs a test in `page_tests!`, to run {examples:#?}");
    }

    let examples: Vec<&str> = pages.iter().flat_map(|(_, markdown)| shell_examples(markdown)).collect();
    for (example, reason) in NOT_RUN {
        assert!(examples.contains(&example), "`{example}` is not run because {reason}, but no page has it any more");
        assert!(!example.contains("checkrein") && !example.contains("cargo run"), "a test can run `{example}`");
        let parsed = Command::new("sh").args(["-n", "-c", example]).status().unwrap();
        assert!(parsed.success(), "`{example}` is not valid shell");
    }
}

#[test]
fn every_toml_example_is_valid() {
    let world = World::new(env!("CARGO_BIN_EXE_checkrein").into());
    let mut count = 0;
    for (_, markdown) in read_pages() {
        for (_, toml) in code_blocks(&markdown).filter(|(language, _)| *language == "toml") {
            let file = file_name_of_example(toml);
            world.write(file, toml);
            world.checkrein(&["validate", file]);
            count += 1;
        }
    }
    assert!(count > 20);
}

/// Returns the file that a TOML example stands for. A role, an agent or `config.toml` is named on the first line.
fn file_name_of_example(toml: &str) -> &str {
    let first_line = toml.lines().next().unwrap();
    let is_definition =
        |word: &&str| ["roles/", "agents/", "toolchains/", "forges/"].iter().any(|start| word.starts_with(start));
    if let Some(definition) = first_line.split([' ', ':']).find(is_definition) {
        definition
    } else if first_line.contains("config.toml") {
        "config.toml"
    } else if toml.contains("goal =") {
        "task.toml"
    } else {
        "project.toml"
    }
}

#[test]
fn every_link_leads_to_a_file_and_heading() {
    let mut count = 0;
    for (path, markdown) in read_pages() {
        for after_label in prose(&markdown).split("](").skip(1) {
            let link = after_label.split(')').next().unwrap();
            if link.contains("://") {
                continue;
            }
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.parent().unwrap().join(file) };
            assert!(target.exists(), "{path:?} links to {link}, which does not exist");
            if !anchor.is_empty() {
                let anchors = heading_anchors(&fs::read_to_string(&target).unwrap());
                assert!(
                    anchors.iter().any(|known| known == anchor),
                    "{path:?} links to {link}, not one of {anchors:?}"
                );
            }
            count += 1;
        }
    }
    assert!(count > 100);
}

/// Returns the anchor that GitHub gives to each heading.
fn heading_anchors(markdown: &str) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|c| c.is_alphanumeric() || matches!(c, '-' | '_')).collect()
    };
    prose(markdown).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Returns the path and the text of every page of the manual.
fn read_pages() -> Vec<(PathBuf, String)> {
    let mut paths =
        ["README.md", "CONTRIBUTING.md", "sample-tasks/README.md"].map(|path| checkout().join(path)).to_vec();
    for entry in fs::read_dir(checkout().join("docs")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "md") {
            paths.push(path);
        }
    }
    paths.into_iter().map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// Returns a page without its fenced code blocks.
fn prose(markdown: &str) -> String {
    markdown.split("```").step_by(2).collect()
}

/// Returns the language and the text of each fenced code block.
fn code_blocks(markdown: &str) -> impl Iterator<Item = (&str, &str)> {
    markdown.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

/// Returns each line of a page's `sh` blocks, without its trailing comment.
fn shell_examples(markdown: &str) -> Vec<&str> {
    let blocks = code_blocks(markdown).filter(|(language, _)| *language == "sh");
    let lines = blocks.flat_map(|(_, block)| block.lines());
    lines.map(|line| line.split(" # ").next().unwrap().trim()).filter(|line| !line.is_empty()).collect()
}

/// Returns the shell examples of a page that are not in [`NOT_RUN`].
fn runnable_examples(markdown: &str) -> Vec<&str> {
    let mut examples = shell_examples(markdown);
    examples.retain(|example| NOT_RUN.iter().all(|(not_run, _)| not_run != example));
    examples
}
