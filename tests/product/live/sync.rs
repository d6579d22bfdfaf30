//! Tests merging the user's current files into a live sandbox.

use rustix::process::Signal;

use crate::apply::shared_branches::{share_project, teammate_pushes};
use crate::sandbox::sessions::{leave_session, open_session, run_in_session};
use crate::support::*;

as_root_and_as_user!(
    a_reformatted_line_is_edited_again_without_a_conflict,
    a_pull_moves_the_sandboxs_head_and_stays_out_of_the_change,
    a_branch_gets_only_the_agents_lines,
    a_conflict_is_resolved_as_for_an_apply,
    hidden_and_ignored_files_stay_as_they_are,
    a_file_beside_shared_build_output_waits_for_a_sync,
    renames_links_and_modes_arrive,
    a_waiting_agent_syncs_by_itself,
    a_headless_run_is_synced_and_verified_on_the_new_files,
    a_crash_in_the_middle_gives_the_agent_none_of_the_users_edits,
    what_cannot_be_synced_says_why,
);

const SYNC: [&str; 2] = ["sync", "talker"];

fn changed_lines(world: &World, id: &str) -> Vec<String> {
    let patch = world.checkrein(&["diff", id]);
    let is_edit = |line: &&str| line.starts_with(['+', '-']) && !line.starts_with("+++") && !line.starts_with("---");
    patch.lines().filter(is_edit).map(String::from).collect()
}

fn a_reformatted_line_is_edited_again_without_a_conflict(world: &World) {
    open_session(world, "[[check]]\nrun = 'grep -q x src/app.txt'");
    run_in_session(world, "echo 'x=1' > src/app.txt");
    world.checkrein(&["apply", "talker"]);
    world.write("src/app.txt", "x = 1\n");
    assert_contains(world.checkrein(&SYNC), "1 file changed in its sandbox: src/app.txt");
    assert_contains(world.checkrein(&SYNC), "it has all of your changes already");
    assert_eq!(changed_lines(world, "talker"), [""; 0]);
    assert_contains(run_in_session(world, "checkrein agent messages"), "- src/app.txt (modified)");
    assert_eq!(run_in_session(world, "checkrein agent messages; sed -i s/1/2/ src/app.txt"), "");
    assert_eq!(changed_lines(world, "talker"), ["-x = 1", "+x = 2"]);
    world.checkrein(&["apply", "talker"]);
    assert_eq!(world.read("src/app.txt"), "x = 2\n");

    let run = leave_session(world);
    assert_eq!(
        (text(&run["verdict"]), &run["syncs"], world.state_of("talker")),
        ("verified", &json!(1), json!("done"))
    );
    assert_eq!(changed_lines(world, "talker"), ["-good", "+x = 2"]);
    assert_eq!(world.events_of("talker", "synced")[0]["change"]["files"][0]["path"], "src/app.txt");
    world.checkrein(&["gc"]);
    world.checkrein(&["audit"]);
}

fn a_pull_moves_the_sandboxs_head_and_stays_out_of_the_change(world: &World) {
    share_project(world);
    open_session(world, "[[check]]\nrun = 'test -e pulled.txt && test -e made.txt'");
    run_in_session(world, "echo agent > made.txt; echo applied > src/app.txt; git status -s");
    world.checkrein(&["apply", "talker", "--force", "src/app.txt"]);
    teammate_pushes(world, "main", "echo theirs > pulled.txt; git rm -q notes.txt");
    let head = world.shell("git commit -qam Applied; git pull -q --no-rebase --no-edit; git rev-parse HEAD");
    assert_contains(world.checkrein(&SYNC), "its HEAD is now");
    assert_eq!(
        run_in_session(world, "git rev-parse HEAD; git status -s -- . ':!.checkrein'"),
        format!("{head}?? made.txt\n")
    );
    run_in_session(world, "echo again > src/app.txt; git add made.txt; git commit -qam 'Add it'");

    // The agent has a commit of its own now, so git stays where it is.
    world.shell("touch later.txt; git add later.txt; git commit -qm Later");
    assert_contains(world.checkrein(&SYNC), "its HEAD stays where it is");
    let run = leave_session(world);
    assert_eq!((text(&run["verdict"]), &run["merged"], &run["notes"]), ("verified", &json!([]), &json!([])), "{run:#}");
    assert_eq!(changed_paths(&run), ["made.txt", "src/app.txt"]);
    world.checkrein(&["apply", "talker", "--branch", "topic"]);
    assert_eq!(
        world.shell("git rev-parse topic^; git diff --name-only topic^ topic"),
        head + "made.txt\nsrc/app.txt\n"
    );
}

fn a_branch_gets_only_the_agents_lines(world: &World) {
    world.shell("seq 9 > numbers; git add -A; git commit -qm Numbers");
    open_session(world, "");
    let branched = || {
        world.checkrein(&["apply", "talker", "--branch", "topic"]);
        world.shell("git show topic:numbers | xargs")
    };
    run_in_session(world, "sed -i s/1/one/ numbers");
    assert_eq!(branched(), "one 2 3 4 5 6 7 8 9\n");
    world.shell("sed -i s/5/mine/ numbers; $CHECKREIN sync talker; $CHECKREIN apply talker");
    world.shell("sed -i s/7/also/ numbers; $CHECKREIN sync talker");
    run_in_session(world, "sed -i s/9/nine/ numbers");
    assert_eq!(branched(), "one 2 3 4 5 6 7 8 nine\n");

    world.checkrein(&["undo", "talker"]);
    assert_eq!(changed_lines(world, "talker"), ["-1", "+one", "-9", "+nine"]);
    world.checkrein(&["apply", "talker"]);
    leave_session(world);
    world.checkrein(&["undo", "talker"]);
    assert_eq!(world.shell("xargs < numbers"), "1 2 3 4 mine 6 also 8 9\n");
    assert_eq!(changed_lines(world, "talker"), ["-1", "+one", "-9", "+nine"]);
}

fn a_conflict_is_resolved_as_for_an_apply(world: &World) {
    open_session(world, "");
    run_in_session(world, "echo agent > src/app.txt");
    world.shell("echo mine > src/app.txt; touch other");
    assert_contains(world.expect_failure(1, &SYNC), "checkrein sync talker --resolve");
    assert_eq!(run_in_session(world, "cat src/app.txt; test ! -e other"), "agent\n");
    assert_contains(text(&world.latest_run("talker")["sync_refusal"]), "src/app.txt");
    world.export("EDITOR", "echo both >");
    world.checkrein(&["sync", "talker", "--resolve"]);
    assert_eq!(run_in_session(world, "cat src/app.txt other"), "both\n");
    assert_eq!(changed_lines(world, "talker"), ["-mine", "+both"]);

    world.write("src/app.txt", "changed\n");
    let mut console = Terminal::checkrein(world, &[]);
    console.see("talker.1").press("U").see("the agent's sandbox gets the result").press("b").see("synced talker");
    assert_eq!(run_in_session(world, "cat src/app.txt"), "changed\nboth\n");
    assert_eq!(world.read("src/app.txt"), "changed\n");
}

fn hidden_and_ignored_files_stay_as_they_are(world: &World) {
    world.write_config("roles/coder.toml", "files.hide = ['private/**']\nfiles.protect = ['notes.txt']");
    open_session(world, "");
    run_in_session(world, "echo agent > result.out");
    world.shell(
        "mkdir private; echo secret > private/key; echo KEY=1 > .env; echo '*.out' >> .gitignore; echo x > mine.out",
    );
    world.write("notes.txt", "new\n");
    assert_contains(world.checkrein(&SYNC), "2 files changed in its sandbox: .gitignore, notes.txt");
    run_in_session(world, "test ! -e private; test ! -e .env; test ! -e mine.out");
    // The agent's file was part of its change before the user ignored it, and the protected file is not its edit.
    let run = leave_session(world);
    assert_eq!((changed_paths(&run), text(&run["verdict"])), (vec!["result.out"], "unchecked"));
}

fn a_file_beside_shared_build_output_waits_for_a_sync(world: &World) {
    world.shell(
        "mkdir node_modules; touch node_modules/library; echo node_modules >> .gitignore; git commit -qam Ignore",
    );
    open_session(world, "");
    world.shell("echo secret > .env.qa; echo mine > draft; mv draft new.txt; echo one > later");
    let mask = world.shell("echo $CHECKREIN_HOME/state/workspaces/*/*/mask");
    eventually(|| ensure(std::path::Path::new(mask.trim()).join("later").exists(), "the last file to be hidden"));
    assert_eq!(run_in_session(world, "ls -A | xargs"), ".checkrein .git .gitignore node_modules notes.txt src\n");
    assert_contains(world.checkrein(&SYNC), "2 files changed in its sandbox");
    assert_eq!(run_in_session(world, "cat new.txt later .env.qa 2>/dev/null || true"), "mine\none\n");

    // A file that the user now ignores is no longer copied, and a branch that a sync has made is not the agent's.
    world.shell(
        "echo later >> .git/info/exclude; echo two > later; git switch -qc feature; git commit -qm Aside --allow-empty",
    );
    world.checkrein(&SYNC);
    world.shell("git switch -q main");
    world.checkrein(&SYNC);
    assert_eq!(run_in_session(world, "cat later"), "one\n");
    let run = leave_session(world);
    assert_eq!((&run["files"], &run["notes"]), (&json!([]), &json!([])));
}

fn renames_links_and_modes_arrive(world: &World) {
    world.shell(
        "seq 20 > src/long.txt; mkdir old; touch old/file; ln -s notes.txt link; git add -A; git commit -qm More",
    );
    open_session(world, "");
    run_in_session(world, "echo agent >> src/long.txt");
    world.shell(
        "git mv src/long.txt moved.txt; rm -r old; echo file > old; rm notes.txt; mkdir notes.txt; touch notes.txt/inner
        ln -sf old link; chmod +x src/app.txt; printf '\\0\\1' > 'odd $name'",
    );
    world.checkrein(&SYNC);
    assert_eq!(changed_lines(world, "talker"), ["+agent"]);
    world.checkrein(&["apply", "talker"]);
    let listing = "find . -name .git -prune -o -printf '%p %y %m %l\\n' -type f -exec cksum {} + | sort";
    assert_eq!(run_in_session(world, listing), world.shell(listing));
    assert_contains(world.read("moved.txt"), "20\nagent\n");
}

fn a_waiting_agent_syncs_by_itself(world: &World) {
    open_session(world, "auto_sync = true");
    // A program that reads typed input turns bracketed paste on.
    let mut terminal = Terminal::checkrein(world, &["attach", "talker"]);
    terminal.see("given").press("printf '\\033[?2004h'\r");
    let has = |wanted: &str| eventually(|| ensure(run_in_session(world, "cat src/app.txt") == wanted, wanted));
    let wait_for_syncs = |count: u32| eventually(|| ensure(world.latest_run("talker")["syncs"] == count, "a sync"));
    world.write("src/app.txt", "saved\n");
    wait_for_syncs(1);
    has("saved\n");
    assert_eq!(world.events_of("talker", "synced")[0]["automatic"], true);

    world.shell("git switch -qc other; echo elsewhere > src/app.txt");
    terminal.see("Not synced: you have switched");
    world.checkrein(&SYNC);
    assert_eq!(run_in_session(world, "git branch --show-current; cat src/app.txt"), "other\nelsewhere\n");
    assert_contains(world.checkrein(&["sync", "talker", "--no-auto"]), "no longer syncs");
}

fn a_headless_run_is_synced_and_verified_on_the_new_files(world: &World) {
    let script = "echo up; until test -e needed; do sleep 0.05; done; cp needed made";
    world.add("work", &["--check", "cmp needed made"], script);
    world.wait_for_log("work", "up");
    world.write("needed", "data\n");
    world.checkrein(&["sync", "work"]);
    let run = world.wait("work");
    assert_eq!((text(&run["verdict"]), changed_paths(&run)), ("verified", vec!["made"]));
    world.checkrein(&["apply", "work"]);
    assert_eq!(world.latest_run("work")["rechecks"], Value::Null);
}

fn a_crash_in_the_middle_gives_the_agent_none_of_the_users_edits(world: &World) {
    open_session(world, "");
    let mut terminal = Terminal::checkrein(world, &["attach", "talker"]);
    terminal.see("given").press("echo agent >> notes.txt; exec 3>> src/app.txt; echo hol$((0))ding\r").see("hol0ding");
    world.shell("echo mine > added; sed -i '1s/^/mine /' notes.txt; echo mine > src/app.txt");
    // The last file is open for writing, so the sync waits for it, and then takes the others back.
    assert_contains(world.expect_failure(1, &SYNC), "has src/app.txt open for writing");
    assert_eq!(
        run_in_session(world, "git status -s -- . ':!.checkrein'; grep -c mine notes.txt || true"),
        " M notes.txt\n0\n"
    );

    let is_half_written =
        format!("grep -qs mine $(find {} -path '*/upper/notes.txt') && echo yes; true", world.state.display());
    let mut syncs = Vec::new();
    eventually(|| {
        syncs.push(world.command(&world.program).args(SYNC).stderr(std::process::Stdio::null()).spawn().unwrap());
        world.signal_runner("talker", Signal::STOP);
        let is_half_written = world.shell(&is_half_written) == "yes\n";
        world.signal_runner("talker", if is_half_written { Signal::KILL } else { Signal::CONT });
        ensure(is_half_written, "a sync that is half written")
    });
    for mut sync in syncs {
        assert_eq!(sync.wait().unwrap().code(), Some(1));
    }
    eventually(|| ensure(world.latest_run("talker")["id"] == "talker.2", "the next run"));
    assert_eq!(changed_lines(world, "talker.1"), ["+agent"]);
    eventually(|| ensure(changed_lines(world, "talker.2") == ["+agent"], "the carried change"));
}

fn what_cannot_be_synced_says_why(world: &World) {
    world.run("ended", &[], "touch made");
    assert_contains(world.expect_failure(1, &["sync", "ended"]), "ended.1 has no live sandbox");
    let waiting = "echo up; sleep 600";
    world.add("pinned", &["--from", "HEAD"], waiting);
    world.wait_for_log("pinned", "up");
    assert_contains(world.expect_failure(1, &["sync", "pinned"]), "it starts from a commit");
    world.add("later", &["--after", "ended"], waiting);
    world.wait_for_log("later", "up");
    assert_contains(world.expect_failure(1, &["sync", "later"]), "ended.1, which is not in the project");
    world.checkrein(&["apply", "ended"]);
    world.shell("git switch -qc side; git commit -q --allow-empty -m Side; git switch -q main; git merge -q --no-ff --no-commit side");
    assert_contains(world.expect_failure(1, &["sync", "later"]), "in the middle of a merge");
    assert_contains(world.expect_failure(1, &["sync", "later", "--auto"]), "is not interactive");
}
