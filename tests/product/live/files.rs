//! Tests showing a live agent a file of the host.

use crate::sandbox::sessions::{open_session, run_in_session};
use crate::support::*;

as_root_and_as_user!(
    a_pasted_path_is_offered_and_shown_read_only,
    an_image_is_pasted_from_the_clipboard,
    an_agent_asks_to_read_a_file,
    checkreins_own_files_and_hidden_ones_are_never_offered,
);

fn paste(text: &str) -> String {
    format!("\x1b[200~{text}\x1b[201~")
}

fn attach(world: &World) -> Terminal {
    let mut terminal = Terminal::checkrein(world, &["attach", "talker"]);
    terminal.resize(160, 30).see("given");
    terminal
}

fn a_pasted_path_is_offered_and_shown_read_only(world: &World) {
    open_session(world, "");
    world.shell("mkdir ~/shots ~/.ssh; echo first-canary > ~/shots/'a b.txt'; echo x > ~/.ssh/id_ed25519; echo late-canary > late");
    let mut terminal = attach(world);
    let path = world.home.join("shots/a b.txt");
    terminal
        .press("cat ")
        .press(&paste(&format!("'{}' ", path.display())))
        .see("~/shots/a b.txt is not in the sandbox");
    terminal.press("y\r").see("first-canary");
    assert_eq!(run_in_session(world, "cat ~/shots/a*; ! echo x 2>/dev/null >> ~/shots/'a b.txt'"), "first-canary\n");
    assert_eq!(world.events_of("talker", "file-shown")[0]["path"], path.to_str().unwrap());

    terminal.press("cat ").press(&paste("~/.ssh/id_ed25519")).see("Warning: its name suggests");
    terminal.press(" yes\r").see("id_ed25519: No such file");
    let in_project = |name: &str| paste(world.project.join(name).to_str().unwrap());
    terminal.press("cat ").press(&in_project("src/app.txt")).press("\r").see("good");
    terminal.press("cat ").press(&in_project("late")).see("Show this file?").press("y\r").see("late-canary");
    assert_eq!(world.events_of("talker", "file-shown").len(), 2);
    assert_eq!(world.checkrein(&["diff", "talker"]), "");
}

fn an_image_is_pasted_from_the_clipboard(world: &World) {
    world.install_script("wl-paste", "#!/bin/sh\nexit 1\n");
    let xclip =
        "#!/bin/sh\ncase \"$*\" in *TARGETS) cat ~/types ;; *image/png) echo image-canary ;; *) exit 1 ;; esac\n";
    world.install_script("xclip", xclip);
    world.write(world.home.join("types"), "TARGETS\nimage/png\n");
    open_session(world, "");
    let mut terminal = attach(world);
    terminal.press("cat \x16\r").see("clipboard.png").see("image-canary");
    // Without an image, the key goes to the program. A terminal then takes the next character literally.
    world.write(world.home.join("types"), "TARGETS\ntext/plain\n");
    terminal.press("printf \x16\x03 | od -An -c\r").see("003");
}

fn an_agent_asks_to_read_a_file(world: &World) {
    world.shell("echo spec-canary > ~/spec.txt; printf 'ghp_%036d' 7 > ~/other; ln -s other ~/innocent");
    let ask = |name: &str| format!("checkrein agent request --read ~/{name} --reason Needed");
    world.add(
        "asker",
        &[],
        &format!("{}; cat ~/spec.txt; {} || cat ~/innocent; {}", ask("spec.txt"), ask("innocent"), ask("none")),
    );
    world.approve_next_gate("asker");
    world.wait_for_log("asker", "spec-canary");
    assert_contains(world.checkrein(&["log", "asker"]), "a read-only copy is at /run/checkrein/files/");

    let (gate, _) = world.wait_for_gate("asker");
    Terminal::checkrein(world, &[]).see("it seems to hold a credential");
    assert_contains(world.checkrein(&["gates"]), &format!("It is the file {}", world.home.join("other").display()));
    world.checkrein(&["deny", &gate]);
    world.wait_for_log("asker", "innocent: No such file");
    world.approve_next_gate("asker");
    world.wait_for_log("asker", "it was granted, but");
    assert_eq!(world.events_of("asker", "file-shown").len(), 1);
}

fn checkreins_own_files_and_hidden_ones_are_never_offered(world: &World) {
    world.write_config("roles/coder.toml", "files.hide = ['notes.txt']");
    open_session(world, "");
    let store = world.state.join("checkrein.db");
    world.shell(&format!("ln -s {} ~/link", store.display()));
    for (path, why) in [
        (store.to_str().unwrap(), "own files"),
        ("~/link", "own files"),
        ("notes.txt", "is hidden"),
        ("/proc/self/environ", "kernel"),
    ] {
        assert_contains(
            run_in_session(world, &format!("! checkrein agent request --read {path} --reason R 2>&1")),
            why,
        );
    }
    attach(world).press(&paste("~/link")).see("is one of checkrein's own files");
    assert_eq!((world.gates_opened("talker").len(), world.events_of("talker", "file-shown").len()), (0, 0));
}
