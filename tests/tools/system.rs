//! Tests system programs that check who owns a file, or that make sandboxes of their own.

use crate::support::*;

/// Runs `as_root_first` in a new mount namespace, and then `script` as an ordinary user. This needs the real root.
fn as_another_user(world: &World, as_root_first: &str, script: &str) -> String {
    assert!(rustix::process::geteuid().is_root(), "this suite must be started by root");
    let root = world.root.display();
    world.write(world.root.join("script.sh"), format!("set -e\n{script}\n$CHECKREIN shutdown >/dev/null"));
    world.shell(&format!(
        "install -m 755 $CHECKREIN {root}/program; chown -R 61234:61234 {root}
         export CHECKREIN={root}/program
         unshare --mount sh -ec '{as_root_first}; setpriv --reuid 61234 --regid 61234 --clear-groups sh {root}/script.sh'"
    ))
}

#[test]
fn ssh_starts_with_a_root_owned_include_in_the_systems_config() {
    let mounts = "mount -t tmpfs -o mode=755 none /etc/ssh; mkdir /etc/ssh/ssh_config.d
                  echo \"Include /etc/ssh/ssh_config.d/*.conf\" > /etc/ssh/ssh_config
                  echo \"Include more\" > /etc/ssh/ssh_config.d/site.conf; echo \"Port 2222\" > /etc/ssh/more";
    let world = World::new(env!("CARGO_BIN_EXE_checkrein").into());
    assert_contains(as_another_user(&world, mounts, "$CHECKREIN run -- ssh -G example.test"), "\nport 2222\n");
}

#[test]
fn files_of_another_owner_in_a_shared_directory_are_named_with_the_cause() {
    let world = World::new(env!("CARGO_BIN_EXE_checkrein").into());
    world.write("build/from-docker/output", "readable\n");
    let script = "$CHECKREIN run -- sh -c 'cat build/from-docker/output; touch build/own; echo x > build/from-docker/output; true'";
    let printed = as_another_user(&world, "chown -R 0:0 build/from-docker; chmod -R a+rwX build", script);
    for part in ["readable", "files in build that belong to another user or group"] {
        assert_contains(&printed, part);
    }
}

fn headless_chromium_renders_a_page_from_a_server_inside(world: &World) {
    // Chromium's background requests are turned off, and the role would refuse them anyway.
    world.write("page.html", "<body><script>document.body.textContent = 6 * 7</script></body>");
    let agent = "python3 -m http.server -b 127.0.0.1 8000 2>/dev/null & until curl -fso /dev/null localhost:8000; do sleep 0.05; done
                 chromium --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update \
                     --disable-sync --dump-dom http://localhost:8000/page.html 2>/tmp/said || cat /tmp/said";
    assert_contains(world.run_in_sandbox_as("reviewer", "browser", agent), "<body>42");
}

as_root_and_as_user!(headless_chromium_renders_a_page_from_a_server_inside);

#[test]
fn asciinema_plays_an_exported_recording() {
    let world = World::new(env!("CARGO_BIN_EXE_checkrein").into());
    crate::installed::install(&world, "asciinema", "asciinema");
    world.run("work", &[], "printf '\\033[31mgrüß\\033[m dich\\n'");
    world.checkrein(&["export", "work", "../bundle"]);
    let mut player = Terminal::start(
        &world,
        &["sh", "-c", "PYTHONPATH=~/asciinema python3 -m asciinema play ../bundle/terminal.cast"],
    );
    assert_eq!(player.see("grüß dich").exit_code(), 0);
}
