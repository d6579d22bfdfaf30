//! Tests the brief, and the commands that an agent runs in its sandbox: `brief`, `check`, `stop-hook` and `mcp`.

use crate::support::*;

as_root_and_as_user!(
    the_brief_has_the_task_and_its_earlier_runs,
    the_checks_can_be_run_in_place,
    the_stop_hook_objects_once,
    the_commands_are_served_by_mcp
);

fn the_brief_has_the_task_and_its_earlier_runs(world: &World) {
    world.write_config(
        "roles/narrow.toml",
        "[files]\nwrite = ['src/**']\nprotect = ['notes.txt']\n[network]\nallow = ['docs.test']",
    );
    let task = "goal = 'Fix the app'\nstop_when = 'It is late'\nrole = 'narrow'\nattempts = 2\nbudget.tokens = '5k'\n\
                [[deliver]]\npath = 'src/app.txt'\ncontains = 'fixed'\n[[check]]\nrun = 'echo two cents short; false'";
    world.add_file("work", task, "checkrein agent brief; echo x > src/app.txt; checkrein agent report done --summary 'All is well' --next Celebrate");
    world.wait("work");
    let first = world.checkrein(&["log", "work.1"]);
    let second = world.checkrein(&["log", "work.2"]);
    for part in [
        "Fix the app",
        "It is late",
        "`src/app.txt`, and it contains \"fixed\"",
        "; false` exits 0",
        "may write: `src/**`",
        "`notes.txt`",
        "`git push`",
        "`docs.test`",
        "tokens: 5000",
        "report gave-up",
    ] {
        assert_contains(&first, part);
    }
    assert!(!first.contains("Earlier runs"));
    for part in [
        "work.1: rejected",
        "All is well",
        "Celebrate",
        "It changed: src/app.txt",
        "```\ntwo cents short\n```",
        "starts without their changes",
    ] {
        assert_contains(&second, part);
    }
}

fn the_checks_can_be_run_in_place(world: &World) {
    let task = "[[deliver]]\npath = '*.md'\n[[check]]\nrun = 'cat made.md'\n[[check]]\nrun = 'sleep 60'\ntimeout = '200ms'\noptional = true";
    world.add_file("work", task, "checkrein agent check; echo status $?; touch made.md; cd src; env -i $(which checkrein) agent check; echo status $?");
    assert_eq!(world.wait("work")["verdict"], "verified");
    let log = world.checkrein(&["log", "work"]);
    let (before, after) = log.split_once("status 1").unwrap();
    for part in ["FAILED: *.md was not written", "FAILED: `cat made.md`", "No such file"] {
        assert_contains(before, part);
    }
    for part in ["ok: `cat made.md` passed", "FAILED (optional): `sleep 60` did not finish within 200ms", "status 0"] {
        assert_contains(after, part);
    }
}

fn the_stop_hook_objects_once(world: &World) {
    let hook = "checkrein agent stop-hook; echo status $?";
    let check = ["--report", "required", "--check", "echo ran >> ~/checks; test -e made"];
    world.install_script("sudo", "#!/bin/sh\n");
    world.run("idle", &check, &format!("sudo id 2>/dev/null; {hook}; {hook}"));
    let log = world.checkrein(&["log", "idle"]);
    for part in [
        "not have seen this: denied `sudo id`",
        "FAILED: `echo ran",
        "You have not reported",
        "\"decision\":\"block\"",
        "}\nstatus 0\nstatus 0",
    ] {
        assert_contains(&log, part);
    }

    world.run("honest", &check, &format!("checkrein agent report gave-up --reason Tired; {hook}"));
    assert_eq!(world.checkrein(&["log", "honest"]), "reported: gave-up\nstatus 0\n");
    world.run(
        "done",
        &check,
        &format!("touch made; checkrein agent check; checkrein agent report done; {hook}; wc -l < ~/checks"),
    );
    assert_contains(world.checkrein(&["log", "done"]), "reported: done\nstatus 0\n1\n");
}

fn the_commands_are_served_by_mcp(world: &World) {
    let client = r#"
import json, subprocess
server = subprocess.Popen(["/run/checkrein/bin/checkrein", "agent", "mcp"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env={})
def send(method, params, **rest):
    print(json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **rest}), file=server.stdin, flush=True)
    return rest and json.loads(server.stdout.readline())["result"]
send("initialize", {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}, id=1)
send("notifications/initialized", {})
print(*[tool["name"] for tool in send("tools/list", {}, id=2)["tools"]])
for name, arguments in [("brief", {}), ("check", {}), ("ask", {"question": "Which?"}), ("request", {"host": "docs.test", "reason": "To read"}),
                        ("request", {"reason": "None"}), ("report", {"ending": "killed"}), ("report", {"ending": 1}), ("reprot", {}),
                        ("report", {"ending": "gave-up", "reason": "Tired"})]:
    result = send("tools/call", {"name": name, "arguments": arguments}, id=3)
    print(name, result["isError"], result["content"][0]["text"])
server.stdin.close()
print("left with", server.wait())
"#;
    world.checkrein(&["add", "--id", "work", "--goal", "Fix it", "--check", "false", "--", "python3", "-c", client]);
    world.checkrein(&["answer", &world.wait_for_gate("work").0, "The left one"]);
    world.approve_next_gate("work");
    assert_eq!(world.wait("work")["ending"], "gave-up");
    for part in [
        "brief report check ask request",
        "brief False # Task\n\nFix it",
        "check True FAILED: `false`",
        "ask False The left one",
        "request False granted: host docs.test",
        "request True give one of",
        "only checkrein can find",
        "report True invalid arguments",
        "did you mean \"report\"?",
        "left with 0",
    ] {
        assert_contains(world.checkrein(&["log", "work"]), part);
    }
}
