//! Tests a state directory that another host uses, and a login manager that kills the remaining processes at logout.
//! The decisions themselves have unit tests. Here a record and a script stand in for the other host and for systemd.

use crate::support::*;

as_root_and_as_user!(a_second_host_cannot_open_a_shared_store, the_scheduler_starts_in_a_user_scope_if_there_is_one);

fn a_second_host_cannot_open_a_shared_store(world: &World) {
    world.run("work", &[], "touch new");
    world.checkrein(&["shutdown"]);
    let record = |is_remote| {
        world.write(
            world.state.join("host"),
            json!({ "name": "laptop", "machine_id": "1", "is_remote": is_remote }).to_string(),
        )
    };
    record(true);
    for command in [&["list"][..], &["add", "--", "true"], &["gc"]] {
        assert_contains(world.expect_failure(3, command), "belongs to laptop");
    }
    assert_contains(world.try_checkrein(&["doctor"]).stdout, "CHECKREIN_HOME or XDG_STATE_HOME");

    // A local directory that has come from another machine's backup is simply taken over.
    record(false);
    world.checkrein(&["apply", "work"]);
}

fn the_scheduler_starts_in_a_user_scope_if_there_is_one(world: &World) {
    let logout = || {
        world.json(&["doctor"])["checks"]
            .as_array()
            .unwrap()
            .iter()
            .find(|check| check["name"] == "logout")
            .cloned()
            .unwrap()
    };
    world.install_script("busctl", "#!/bin/sh\necho 'b true'\n");
    assert_eq!((&logout()["ok"], &logout()["required"]), (&json!(false), &json!(false)));
    assert_contains(text(&logout()["detail"]), "no user scope");

    world.write(world.root.join("run/systemd/private"), "");
    world.export("XDG_RUNTIME_DIR", world.root.join("run").to_str().unwrap());
    let asked = world.root.join("asked");
    for (id, rest) in [("scoped", "while [ \"$1\" != -- ]; do shift; done; shift; exec \"$@\""), ("refused", "exit 1")]
    {
        world.install_script("systemd-run", &format!("#!/bin/sh\necho \"$@\" > {}\n{rest}\n", asked.display()));
        world.write(&asked, "");
        world.add(id, &[], HOLD_AT_GATE);
        world.wait_for_gate(id);
        assert_contains(world.read(&asked), "--user --scope");
        assert_eq!(world.json(&["doctor"])["scheduler_pid"], world.scheduler());
        world.approve_next_gate(id);
        assert_eq!(world.wait(id)["ending"], "done");
        world.checkrein(&["shutdown"]);
    }
    assert_contains(text(&logout()["fix"]), "loginctl enable-linger");
}
