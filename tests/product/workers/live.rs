//! Tests working beside an agent on a worker.

use crate::sandbox::sessions::{install, leave_session, open_session, run_in_session};
use crate::support::worker::FakeWorker;
use crate::support::*;

as_root_and_as_user!(
    the_terminal_diff_and_pause_work_as_here,
    sync_apply_and_shown_files_work_as_here,
    ports_and_services_work_as_here
);

fn start_worker(world: &World) -> FakeWorker {
    let worker = FakeWorker::start(world, "");
    install(world, "");
    world.shell("cp ~/bin/talker ~/../worker/bin/");
    worker
}

fn the_terminal_diff_and_pause_work_as_here(world: &World) {
    let _worker = start_worker(world);
    let mut terminal = Terminal::checkrein(world, &["open", "--on", "box"]);
    terminal.see("given [--tui]").press("echo tyX\x7fped > made; stty size\r").see("23 80");
    terminal.resize(100, 30);
    eventually(|| ensure(terminal.press("stty size\r").screen().contains("29 100"), terminal.screen()));
    assert_contains(world.checkrein(&["diff", "talker"]), "+typed");

    let marker = world.marker();
    terminal.press(&format!("sleep {marker} &\r"));
    let state_of_sleep = || processes_with(&format!("sleep\0{marker}")).pop().map(|(_, state)| state);
    for (command, state) in [("pause", 'T'), ("resume", 'S')] {
        eventually(|| state_of_sleep().ok_or("the sleep".into()));
        world.checkrein(&[command, "talker"]);
        eventually(|| ensure(state_of_sleep() == Some(state), command));
    }
    let mut shell = Terminal::checkrein(world, &["shell", "talker"]);
    assert_eq!(shell.see("beside the agent").press("cat made\r").see("typed").press("exit 3\r").exit_code(), 3);

    assert_eq!(terminal.press("printf 'last %s' words; exit 0\r").exit_code(), 0);
    assert_eq!((changed_paths(&world.wait("talker")), state_of_sleep()), (vec!["made"], None));
    assert_contains(world.checkrein(&["log", "talker"]), "last words");
    Terminal::checkrein(world, &["replay", "talker"]).see("given [--tui]");
}

fn sync_apply_and_shown_files_work_as_here(world: &World) {
    let _worker = start_worker(world);
    open_session(world, "on = 'box'\n[[check]]\nrun = 'grep -q x src/app.txt'");
    run_in_session(world, "echo 'x=1' > src/app.txt");
    assert_contains(world.checkrein(&["apply", "talker"]), "checked");
    world.shell("echo 'x = 1' > src/app.txt; git rm -q notes.txt; git commit -qam Formatted");
    assert_contains(world.checkrein(&["sync", "talker"]), "its HEAD is now");
    assert_eq!(
        run_in_session(world, "git log -1 --format=%s; git status --short -uno; sed -i s/1/2/ src/app.txt"),
        "Formatted\n"
    );
    assert_contains(world.checkrein(&["apply", "talker"]), "1 file (+1 -1)");
    assert_eq!(world.read("src/app.txt"), "x = 2\n");

    world.write(world.home.join("log.txt"), "from this machine\n");
    let mut terminal = Terminal::checkrein(world, &["attach", "talker"]);
    terminal.see("given").press(&format!("cat \x1b[200~{}/log.txt\x1b[201~", world.home.display()));
    terminal.see("Show this file?").press("y").see("/run/checkrein/files").press("\r").see("from this machine");
    drop(terminal);
    assert_eq!(leave_session(world)["verdict"], "verified");
}

fn ports_and_services_work_as_here(world: &World) {
    let _worker = start_worker(world);
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    std::thread::spawn(move || std::io::Write::write_all(&mut server.accept().unwrap().0, b"from this machine"));
    world.write_config("roles/coder.toml", &format!("network.ports = [{port}]"));
    let service =
        "[[service]]\nname = 'web'\nrun = 'python3 -um http.server 5173'\nready = 'grep -q Serving ~/services/web.log'";
    open_session(world, &format!("on = 'box'\n{service}"));
    let read = format!(
        "python3 -c 'import socket; print(socket.create_connection((\"localhost\", {port})).makefile().read())'"
    );
    assert_eq!(run_in_session(world, &read), "from this machine\n");

    assert_eq!(world.json(&["port", "talker"]), json!([{ "port": 5173, "host_port": null, "listening": true }]));
    assert_contains(world.expect_failure(1, &["port", "talker", "61080"]), "checkrein itself listens");
    let url = world.checkrein(&["port", "talker", "5173"]);
    let fetch =
        format!("python3 -c 'import urllib.request as r; print(r.urlopen(\"{}/src/app.txt\").read())'", url.trim());
    assert_eq!(world.shell(&fetch), "b'good\\n'\n");
    assert_contains(text(&leave_session(world)["services"][0]["output"]), "GET /src/app.txt");
}
