//! Tests listing and publishing the ports of a live run.

use std::net::{TcpListener, TcpStream};

use crate::support::*;

as_root_and_as_user!(a_server_is_fetched_from_the_host_without_a_restart, a_port_that_is_taken_gets_another_number);

/// Starts a run that serves its files on `port` of `address`.
fn serve(world: &World, address: &str, port: u16) {
    world.add("web", &[], &format!("echo hello > page; python3 -u -m http.server -b {address} {port}"));
    world.wait_for_log("web", "Serving");
}

fn fetch(world: &World, url: &str) -> String {
    let script = "import sys, urllib.request as request; print(request.urlopen(sys.argv[1]).read().decode(), end='')";
    world.shell(&format!("python3 -c \"{script}\" {}/page", url.trim()))
}

fn a_server_is_fetched_from_the_host_without_a_restart(world: &World) {
    // The kernel gives out no port in this range by itself, so no other test takes it meanwhile.
    let first = 20_000 + (std::process::id() % 10_000) as u16;
    let port = (first..).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap();
    serve(world, "0.0.0.0", port);
    assert_eq!(world.json(&["port", "web"]), json!([{ "port": port, "host_port": null, "listening": true }]));
    let mut console = Terminal::checkrein(world, &[]);
    console.see(&format!("it listens on port {port}")).press("w").see(&format!("is at 127.0.0.1:{port}"));
    let url = world.checkrein(&["port", "web", &port.to_string()]);
    assert_eq!((&*url, &*fetch(world, &url)), (&*format!("http://127.0.0.1:{port}\n"), "hello\n"));
    assert_eq!(world.latest_run("web")["id"], "web.1");

    world.checkrein(&["port", "web", &port.to_string(), "--close"]);
    eventually(|| ensure(TcpStream::connect(("127.0.0.1", port)).is_err(), "the port to close"));
    assert_eq!(world.events_of("web", "port").len(), 2);
}

fn a_port_that_is_taken_gets_another_number(world: &World) {
    let taken = TcpListener::bind(("127.0.0.1", 0)).unwrap();
    let port = taken.local_addr().unwrap().port();
    serve(world, "127.0.0.1", port);
    let output = world.try_checkrein(&["port", "web", &port.to_string()]);
    assert_contains(&output.stderr, "is not available on this machine");
    assert_eq!(fetch(world, &output.stdout), "hello\n");

    let proxy = world.checkrein(&["shell", "web", "--", "sh", "-c", "echo ${https_proxy##*:}"]);
    assert_contains(world.expect_failure(1, &["port", "web", proxy.trim()]), "checkrein itself listens");
    world.expect_failure(2, &["port", "web", "0"]);
}
