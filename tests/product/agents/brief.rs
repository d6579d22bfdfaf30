//! What an agent is told, and its commands for that: `brief`, `check`, `stop-hook` and `mcp`.

use crate::support::*;

as_root_and_as_user!(
    the_brief_has_the_contract_and_what_went_before,
    the_checks_can_be_run_in_place,
    the_stop_hook_objects_once,
    the_commands_are_served_by_mcp
);

fn the_brief_has_the_contract_and_what_went_before(world: &World) {
    world.configure(
        "roles/narrow.toml",
        "[files]\nwrite = ['src/**']\nprotect = ['notes.txt']\n[network]\nallow = ['docs.test']",
    );
    let task = "goal = 'Mend the app'\nstop_when = 'It is late'\nrole = 'narrow'\nattempts = 2\nbudget.tokens = '5k'\n\
                [[deliver]]\npath = 'src/app.txt'\ncontains = 'mended'\n[[check]]\nrun = 'echo two cents short; false'";
    world.add_file("work", task, "checkrein agent brief; echo x > src/app.txt; checkrein agent report done --summary 'All is well' --next Celebrate");
    world.wait("work");
    let (first, second) = (world.checkrein(&["log", "work.1"]), world.checkrein(&["log", "work.2"]));
    for part in [
        "Mend the app",
        "It is late",
        "`src/app.txt`, and it contains \"mended\"",
        "; false` exits 0",
        "may write: `src/**`",
        "`notes.txt`",
        "`git push`",
        "`docs.test`",
        "tokens: 5000",
        "report gave-up",
    ] {
        assert_has(&first, part);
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
        assert_has(&second, part);
    }
}

fn the_checks_can_be_run_in_place(world: &World) {
    let task = "[[deliver]]\npath = '*.md'\n[[check]]\nrun = 'cat made.md'\n[[check]]\nrun = 'sleep 60'\ntimeout = '200ms'\noptional = true";
    world.add_file("work", task, "checkrein agent check; echo status $?; touch made.md; cd src; env -i $(which checkrein) agent check; echo status $?");
    assert_eq!(world.wait("work")["verdict"], "verified");
    let log = world.checkrein(&["log", "work"]);
    let (before, after) = log.split_once("status 1").unwrap();
    ["FAILED: *.md was not written", "FAILED: `cat made.md`", "No such file"]
        .iter()
        .for_each(|part| assert_has(before, part));
    ["ok: `cat made.md` passed", "FAILED (optional): `sleep 60` did not finish within 200ms", "status 0"]
        .iter()
        .for_each(|part| assert_has(after, part));
}

fn the_stop_hook_objects_once(world: &World) {
    let (hook, check) = (
        "checkrein agent stop-hook; echo status $?",
        ["--report", "required", "--check", "echo ran >> ~/checks; test -e made"],
    );
    world.install_script("sudo", "#!/bin/sh\n");
    world.run("idle", &check, &format!("sudo id 2>/dev/null; {hook}; {hook}"));
    let log = world.checkrein(&["log", "idle"]);
    [
        "not have seen this: denied `sudo id`",
        "FAILED: `echo ran",
        "You have not reported",
        "\"decision\":\"block\"",
        "}\nstatus 0\nstatus 0",
    ]
    .iter()
    .for_each(|part| assert_has(&log, part));

    world.run("honest", &check, &format!("checkrein agent report gave-up --reason Tired; {hook}"));
    assert_eq!(world.checkrein(&["log", "honest"]), "reported: gave-up\nstatus 0\n");
    world.run(
        "done",
        &check,
        &format!("touch made; checkrein agent check; checkrein agent report done; {hook}; wc -l < ~/checks"),
    );
    assert_has(world.checkrein(&["log", "done"]), "reported: done\nstatus 0\n1\n");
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
    world.checkrein(&["add", "--id", "work", "--goal", "Mend it", "--check", "false", "--", "python3", "-c", client]);
    world.checkrein(&["answer", &world.gate("work").0, "The left one"]);
    world.release("work");
    assert_eq!(world.wait("work")["ending"], "gave-up");
    for part in [
        "brief report check ask request",
        "brief False # Task\n\nMend it",
        "check True FAILED: `false`",
        "ask False The left one",
        "request False granted: host docs.test",
        "request True give one of",
        "only checkrein can find",
        "report True invalid arguments",
        "did you mean \"report\"?",
        "left with 0",
    ] {
        assert_has(world.checkrein(&["log", "work"]), part);
    }
}
