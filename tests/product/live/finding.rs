//! Tests finding work again, and what the console shows without being asked.

use crate::agents::fake_agent;
use crate::support::*;

as_root_and_as_user!(
    an_open_agent_is_titled_and_found_by_what_was_said,
    the_list_is_filtered_by_text_state_and_date,
    a_goal_has_several_lines,
    a_failure_shows_the_end_of_its_output,
    roles_and_grid_follow_the_tasks,
);

fn listed(world: &World, flags: &[&str]) -> String {
    let tasks = world.json(&[&["list"], flags].concat());
    tasks.as_array().unwrap().iter().map(|task| text(&task["id"])).collect::<Vec<_>>().join(" ")
}

fn an_open_agent_is_titled_and_found_by_what_was_said(world: &World) {
    let _model = fake_agent::install(world, [Step::say("Try the zeppelin"), Step::say("Done")]);
    let definition = "program = 'sh'\nproviders = ['openai']\ninteractive = ['-c', 'echo ready; sleep 600']";
    world.write_config("agents/chat.toml", definition);
    world.run("other", &[], "true");
    world.checkrein(&["open", "chat"]);
    world.wait_for_log("chat", "ready");
    for prompt in ["Fix the\nwalrus", "And the okapi"] {
        let messages = [prompt, "<reminder>tapir</reminder>"].map(|text| json!({ "role": "user", "content": text }));
        let body = json!({ "model": "gpt-4o", "tools": [{ "function": { "name": "bash" } }], "messages": messages });
        // Commands are searched too, so the words must not appear in this one.
        let post = fake_agent::post("/v1/chat/completions", &body).replace("api", "\\u0061pi");
        world.checkrein(&["shell", "chat", "--", "sh", "-c", &post]);
    }
    eventually(|| {
        ensure(world.try_checkrein(&["list", "OKAPI", "zeppelin"]).stdout.contains("“Fix the walrus”"), "the title")
    });
    assert_eq!(listed(world, &["tapir"]), "");
    world.checkrein(&["kill", "chat"]);

    let mut console = Terminal::checkrein(world, &[]);
    console.resize(120, 30).see("chat: Fix the walrus").press("5").see("PROJECT").see("other.1").press("/zeppelin\r");
    console.see("1 run").see_gone("other.1").see("Fix the walrus");
}

fn the_list_is_filtered_by_text_state_and_date(world: &World) {
    world.run("good", &["--goal", "Größe ändern"], "touch src/walrus");
    world.run("bad", &[], "false");
    let today = world.shell("date +%F");
    for (flags, expected) in [
        (&["walrus"][..], "good"),
        (&["GRÖßE"], "good"),
        (&["walrus", "--state", "failed"], ""),
        (&["%"], ""),
        (&["--state", "failed,done"], "bad"),
        (&["--since", "1h", "--until", today.trim()], "good bad"),
        (&["--until", "2001-02-03 04:05"], ""),
        (&["--since", "2999-01-01T00:00:00Z"], ""),
    ] {
        assert_eq!(listed(world, flags), expected, "{flags:?}");
    }
    assert_contains(world.expect_failure(2, &["list", "--since", "lately"]), "is not a time");
}

fn a_goal_has_several_lines(world: &World) {
    world.export("EDITOR", "printf '\\r\\necho four\\r\\n' >>");
    let mut console = Terminal::checkrein(world, &[]);
    console
        .see("new task")
        .press("c")
        .see("Command")
        .press("echo one\x1b\r")
        .press("\x1b[200~echo two\recho three\x1b[201~");
    console.see("echo three").press("\x1b[A\x1b[F!\x07").see("echo four").press("\r").see("✓ queued");
    let id = listed(world, &[]);
    world.wait(&id);
    assert_eq!(world.checkrein(&["log", &id]), "one\ntwo!\nthree\nfour\n");
}

fn a_failure_shows_the_end_of_its_output(world: &World) {
    world.run("check", &["--check", "seq 50; printf 'the \\033[31m%s' cause; false"], "touch made");
    world.run("setup", &["--setup", "printf 'no %s' network; false"], "true");
    let mut console = Terminal::checkrein(world, &[]);
    console.see("│ no network").press("j").see("│ 50").see("│ the cause");
    assert_contains(world.checkrein(&["show", "setup"]), "no network");
}

fn roles_and_grid_follow_the_tasks(world: &World) {
    world.write_config("roles/zebra.toml", "extends = 'coder'");
    world.add("slow", &["--role", "zebra", "--check", "test ! -e made || sleep 600"], "touch made");
    let mut console = Terminal::checkrein(world, &[]);
    console.see("slow.1").press("4").see("▸zebra").press("2").see("The agent has ended").see("slow.1");
    assert!(!console.screen().contains("Nothing is running"));
}
