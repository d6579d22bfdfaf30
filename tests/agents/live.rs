//! The scenarios in which the user works beside a real agent.

use std::time::Duration;

use crate::installed::Agent;
use crate::support::*;

/// A red square of 16 by 16 pixels.
const MAKE_IMAGE: &str = r#"python3 -c "
import struct, sys, zlib
chunk = lambda kind, data: struct.pack('>I', len(data)) + kind + data + struct.pack('>I', zlib.crc32(kind + data))
header = chunk(b'IHDR', struct.pack('>IIBBBBB', 16, 16, 8, 2, 0, 0, 0))
pixels = chunk(b'IDAT', zlib.compress((b'\0' + b'\xff\0\0' * 16) * 16))
sys.stdout.buffer.write(b'\x89PNG\r\n\x1a\n' + header + pixels + chunk(b'IEND', b''))
""#;

/// Starts checkrein with `arguments`, and waits until the agent of the task `id` waits for input.
fn open(world: &World, id: &str, arguments: &[&str]) -> Terminal {
    let mut terminal = Terminal::checkrein(world, arguments);
    terminal.resize(110, 40);
    eventually(|| ensure(world.json(&["list"])[0]["id"] == id, "the task"));
    world.wait_until_waiting_for(id, "your input");
    terminal
}

/// Types a prompt, and returns the first request that the agent then makes.
fn prompt(agent: &Agent, terminal: &mut Terminal, words: &str) -> String {
    terminal.press(words);
    // opencode drops what is typed while it loads, and gives no sign of when it is ready.
    if agent.name == "opencode" {
        eventually(|| {
            std::thread::sleep(Duration::from_secs(2));
            let has_arrived = terminal.screen().contains(words);
            if !has_arrived {
                terminal.press(words);
            }
            ensure(has_arrived, terminal.screen())
        });
    }
    terminal.see(words.trim());
    let turns = agent.model.turns().len();
    // An agent treats an Enter that closely follows text as part of a paste, so the test pauses and tries again.
    eventually(|| {
        std::thread::sleep(Duration::from_millis(500));
        terminal.press("\r");
        ensure(agent.model.turns().len() > turns, terminal.screen())
    });
    agent.model.turn(turns + 1)
}

fn assert_started_once(world: &World, id: &str) {
    let starts = world.events_of(id, "step").iter().filter(|step| step["name"] == "agent").count();
    assert_eq!((text(&world.latest_run(id)["id"]), starts), (&*format!("{id}.1"), 1));
}

pub fn edits_a_reformatted_line_after_a_sync(world: &World, agent: &Agent) {
    let path = world.project.join("src/app.txt").display().to_string();
    let edit = |old: &str, new: &str, answer: &str| match agent.name {
        "claude" => vec![
            Step::Call("Read".into(), json!({ "file_path": path })),
            Step::Call("Edit".into(), json!({ "file_path": path, "old_string": old, "new_string": new })),
            Step::say(answer),
        ],
        _ => vec![Step::Shell(format!("perl -pi -e 's/{old}/{new}/' {path}")), Step::say(answer)],
    };
    agent.model.script("", [edit("good", "x=1", "First-is-there"), edit("x = 1", "x = 2", "Second-is-there")].concat());
    let mut terminal = open(world, agent.name, &["open", agent.name]);
    prompt(agent, &mut terminal, "Set it to one");
    terminal.see("First-is-there");
    world.checkrein(&["apply", agent.name]);
    world.write("src/app.txt", "x = 1\n");
    world.checkrein(&["sync", agent.name]);

    world.wait_until_waiting_for(agent.name, "your input");
    assert_contains(prompt(agent, &mut terminal, "Now make it two"), "- src/app.txt (modified)");
    terminal.see("Second-is-there");
    assert_contains(world.checkrein(&["apply", agent.name]), "1 file (+1 -1)");
    assert_eq!(world.read("src/app.txt"), "x = 2\n");
    let last_turn = agent.model.turn(agent.model.turns().len());
    assert_eq!(last_turn.matches("- src/app.txt (modified)").count(), 1);
    assert_eq!(world.json(&["show", agent.name])["title"], "Set it to one");
    assert_started_once(world, agent.name);
}

pub fn gets_a_pasted_image(world: &World, agent: &Agent) {
    world.shell(&format!("mkdir ~/Pictures; {MAKE_IMAGE} > ~/Pictures/'Screen shot.png'"));
    agent.model.script("", [Step::say("It-is-red")]);
    let mut terminal = open(world, agent.name, &["open", agent.name]);
    terminal.press(&format!("\x1b[200~'{}/Pictures/Screen shot.png' \x1b[201~", world.home.display()));
    terminal.see("Show this file?").press("y").see("[Image #1]");
    let request = prompt(agent, &mut terminal, " What is this");
    assert_contains(&request, if agent.name == "claude" { "\"type\":\"image\"" } else { "input_image" });
    assert_contains(&request, "iVBORw0KGgo");
}

pub fn starts_a_server_that_the_host_fetches(world: &World, agent: &Agent) {
    let command = "python3 -m http.server -b 127.0.0.1 5173";
    let start = Step::Call("Bash".into(), json!({ "command": command, "run_in_background": true }));
    agent.model.script("", [start, Step::say("It-is-up")]);
    let mut terminal = open(world, agent.name, &["open", agent.name]);
    prompt(agent, &mut terminal, "Start the server");
    eventually(|| ensure(world.json(&["port", agent.name])[0]["port"] == 5173, terminal.screen()));
    let url = world.checkrein(&["port", agent.name, "5173"]);
    assert_eq!(world.shell(&format!("curl -s {}/src/app.txt", url.trim())), "good\n");
    assert_started_once(world, agent.name);
}

/// The agent is waiting for its model when it is taken over.
pub fn gets_a_message_and_is_taken_over(world: &World, agent: &Agent) {
    let first = Step::Stalled(Box::new(Step::shell("echo the-first-time > made.txt")));
    agent.model.script("", [first, Step::Stalled(Box::new(Step::say("Never-finished")))]);
    agent.add(world, "work", &[]);
    agent.model.turn(1);
    world.checkrein(&["say", "work", "Mind the gap"]);
    agent.model.release();
    assert_contains(agent.model.turn(2), "Mind the gap");
    // These agents write their conversation with a delay.
    let search = match agent.name {
        "claude" => Some("grep -rq --include='*.jsonl' 'completed with no output' ~/.claude/projects"),
        "copilot" => Some("grep -rq --include=events.jsonl the-first-time ~/.copilot"),
        _ => None,
    };
    if let Some(search) = search {
        let is_saved = || world.try_checkrein(&["shell", "work", "--", "sh", "-c", search]).code == 0;
        eventually(|| ensure(is_saved(), "the saved conversation"));
    }

    agent.model.script("", [Step::say("Going-on")]);
    let mut terminal = Terminal::checkrein(world, &["open", "--continue", "work"]);
    terminal.resize(110, 40);
    eventually(|| ensure(world.latest_run("work")["id"] == "work.2", terminal.screen()));
    world.wait_until_waiting_for("work", "your input");
    assert_eq!(agent.model.turns().len(), 2, "it must wait for the user");
    let request = prompt(agent, &mut terminal, "Carry on here");
    for part in ["the-first-time", "Make the file for", "The developer can type to you"] {
        assert_contains(&request, part);
    }
    assert_contains(world.checkrein(&["diff", "work"]), "+the-first-time");
    agent.model.release();

    // Claude Code's TUI has other tools than its headless mode. Its earlier thinking must stay valid nevertheless.
    if agent.name == "claude" {
        assert_contains(&request, "\"type\":\"thinking\"");
        world.wait_until_waiting_for("work", "your input");
        assert_contains(prompt(agent, &mut terminal, "And once more"), "the-first-time");
    }
}
