//! Tests the evidence of a run, and the commands that show it later.

use crate::support::*;

as_root_and_as_user!(
    commands_are_recorded_with_their_parents_and_exits,
    secrets_are_masked_even_when_split_across_reads,
    a_flood_keeps_its_head_and_tail_and_the_runner_stays_small,
    an_export_holds_the_run_as_ordinary_files,
    a_recording_is_replayed,
    a_shell_on_a_finished_run_keeps_nothing,
);

fn commands_are_recorded_with_their_parents_and_exits(world: &World) {
    // The parent reaps its child late, so that the child's exit status can be read on any supported kernel.
    let late = "import os, subprocess, time\nchild = subprocess.Popen(['sh', '-c', 'exit 7'], cwd='src')\nos.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)\nos.system('git push --no-such-flag')";
    world.add("work", &[], &format!("exec python3 -c \"{late}\""));
    world.wait_for_gate("work");
    let exit = eventually(|| {
        world.events_of("work", "exit").into_iter().find(|event| event["exit"]["code"] == 7).ok_or("an exit".into())
    });
    world.approve_next_gate("work");
    world.wait("work");
    let commands = world.events_of("work", "command");
    let child = commands.iter().find(|event| event["pid"] == exit["pid"]).unwrap();
    assert_eq!(
        (&child["argv"], text(&child["cwd"])),
        (&json!(["sh", "-c", "exit 7"]), world.project.join("src").to_str().unwrap())
    );
    assert_eq!(commands.iter().rfind(|event| event["pid"] == child["parent"]).unwrap()["argv"][0], "python3");
    let used = &world.events_of("work", "resources")[0];
    assert!(used["cpu_millis"].as_u64() > Some(0) && used["largest_process_bytes"].as_u64() > Some(1 << 20), "{used}");
}

fn secrets_are_masked_even_when_split_across_reads(world: &World) {
    let known = "made-up value 4711";
    let token = format!("ghp_{}", "Z9".repeat(18));
    world.write_config("roles/coder.toml", "extends = 'coder'\nenv = ['SHOP_PASSWORD']");
    world.export("SHOP_PASSWORD", known);
    let script = "token=ghp_$(printf Z9%.0s $(seq 18))
                  for secret in \"$SHOP_PASSWORD\" $token; do
                      printf 'it is %.9s' \"$secret\"; sleep 0.2; printf '%s.\\n' \"${secret#?????????}\"; /bin/true \"$secret\"
                  done";
    let agent = format!(
        "{script}; git push --no-such-flag $token; git commit -q --allow-empty -m $token; checkrein agent report done --summary \"$SHOP_PASSWORD\"; touch made"
    );
    world.add("work", &["--check", script], &agent);
    assert_contains(text(&world.wait_for_gate("work").1["subject"]), "[masked]");
    world.approve_next_gate("work");
    let run = world.wait("work");
    let masked = "it is [masked].\nit is [masked].\n";
    assert_eq!((text(&run["checks"][0]["output"]), text(&run["summary"])), (masked, "[masked]"));
    assert_contains(world.checkrein(&["log", "work"]), masked);
    world.checkrein(&["export", "work", world.state.join("bundle").to_str().unwrap()]);
    for secret in [known, &token, &token[9..]] {
        world.assert_secret_absent(secret);
    }

    // The check at an apply gets the secret again, from the shell that runs `apply`.
    world.run("again", &["--check", "test \"${#SHOP_PASSWORD}\" = 18"], "touch again");
    world.shell("$CHECKREIN shutdown; touch moved");
    assert_eq!(world.json(&["apply", "again"])["runs"][0]["rechecks"][0]["passed"], true);
}

fn a_flood_keeps_its_head_and_tail_and_the_runner_stays_small(world: &World) {
    world.write_config("roles/small.toml", "limits.output = '1MB'");
    let megabytes: usize = std::env::var("CHECKREIN_TEST_FLOOD_MB").map_or(20, |count| count.parse().unwrap());
    let flood = |megabytes| format!("yes $(seq -s, 30) | head -c {megabytes}000000; echo; {HOLD_AT_GATE}");
    world.add(
        "flood",
        &["--role", "small", "--check", "true"],
        &format!("echo the head; {}; {}; echo the tail", flood(2), flood(megabytes)),
    );
    let peak = || {
        let gate = loop {
            if let Some(gate) = world.json(&["gates"]).get(0) {
                break gate["id"].to_string();
            }
            assert!(world.try_checkrein(&["wait", "flood", "--timeout", "200ms"]).code == 4);
        };
        let status = world.read(format!("/proc/{}/status", world.latest_run("flood")["runner_pid"]));
        world.checkrein(&["approve", &gate]);
        status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<usize>().unwrap()
    };
    let early = peak();
    let late = peak();
    println!("the runner's peak: {early} kB after 2 MB, {late} kB after {megabytes} MB more");
    assert!(late < early + 4096, "{early} kB, and then {late} kB");

    let run = world.wait("flood");
    let log = world.checkrein(&["log", "flood"]);
    let dropped = world.events_of("flood", "recording")[0]["dropped"].as_u64().unwrap() as usize;
    assert!(log.starts_with("the head\n") && log.ends_with("the tail\n") && run["verdict"] == "verified");
    assert_contains(&log, &format!("[checkrein: {dropped} bytes of output are left out here, by limits.output]"));
    assert_contains(run["notes"].to_string(), &format!("{dropped} bytes of its output are left out"));
    // The terminal adds a carriage return to each line of 81 bytes.
    let printed = (megabytes + 2) * 1_000_000 / 81 * 82;
    let kept = std::fs::metadata(world.state.join("recordings/1")).unwrap().len() as usize;
    assert!(
        (700_000..=1_000_000).contains(&kept) && (printed - kept..printed - kept / 2).contains(&dropped),
        "{kept} and {dropped} of {printed}"
    );
    world.checkrein(&["audit"]);
}

fn an_export_holds_the_run_as_ordinary_files(world: &World) {
    let agent = "stty -echo; printf '\\033]52;c;AAAA\\007\\033[6n\\033[31mr\\303'; sleep 0.1; printf '\\251d\\n'; echo new > made
                 checkrein agent report done --summary '``` ![x](http://example.test) @everyone'";
    world.run("work", &["--goal", "Make it", "--check", "echo it broke; false"], agent);
    world.checkrein(&["export", "work", "../bundle"]);
    assert_contains(world.expect_failure(2, &["export", "work", "../bundle"]), "name a new or empty directory");
    let read = |name: &str| world.read(format!("../bundle/{name}"));
    let lines = |name: &str| read(name).lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>();
    assert_eq!(
        (lines("events.jsonl"), read("change.patch")),
        (world.events("work"), world.checkrein(&["diff", "work"]))
    );
    assert_eq!(read("checks/1-echo-it-broke-false.txt"), "it broke\n");
    let cast = lines("terminal.cast");
    let shown: String = cast[1..].iter().filter(|event| event[1] == "o").map(|event| text(&event[2])).collect();
    assert!(cast[0]["version"] == 2 && shown.starts_with("\x1b[31mréd\r\n"), "{shown:?}");
    for part in [
        "# `work.1`: rejected",
        "Make it",
        "```text\nit broke\n```",
        "````text\ndone\n``` ![x](http://example.test) @everyone\n````",
        "- added `made`",
    ] {
        assert_contains(read("report.md"), part);
    }
}

fn a_recording_is_replayed(world: &World) {
    world.run("work", &[], "echo early; printf '\\033]0;stolen\\007'; sleep 1; printf '\\033[2J\\033[Hlate'");
    assert_contains(world.expect_failure(2, &["replay", "work"]), "`checkrein log`");
    let mut replay = Terminal::checkrein(world, &["replay", "work"]);
    replay.see("late").see("■ ended");
    assert!(!replay.screen().contains("early"));
    replay.press(" ").see("early").press("q");
    assert_eq!(replay.exit_code(), 0);
    replay.assert_restored();
    assert!(!replay.received().contains("stolen"));
}

fn a_shell_on_a_finished_run_keeps_nothing(world: &World) {
    world.write(world.home.join("canary"), "private");
    world.run("work", &[], "echo new > made; rm notes.txt");
    let output = world.try_checkrein(&[
        "shell",
        "work",
        "--",
        "sh",
        "-c",
        "cat made; ls notes.txt ~/canary 2>/dev/null; touch more; exit 3",
    ]);
    assert_eq!((output.code, &*output.stdout), (3, "new\n"));
    assert_eq!(world.shell("echo 'ls m*' | $CHECKREIN shell work"), "made\n");
    let mut shell = Terminal::checkrein(world, &["shell", "work"]);
    shell.see("Nothing here is kept").press("echo is $(cat made)\r").see("is new").press("exit\r");
    assert_eq!(shell.exit_code(), 0);
    assert_eq!(
        (world.shell("git status --short"), std::fs::read_dir(world.state.join("workspaces")).unwrap().count()),
        (String::new(), 0)
    );
}
