//! Tests the proxy and the network rules. Every name resolves to the loopback address, and the test starts every
//! server.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::*;

/// A client script. `python3 net.py WAY HOST PORT [TIMES]` prints the response or the error.
const CLIENT: &str = r#"
import http.client, os, socket, sys, urllib.parse, urllib.request
from concurrent.futures import ThreadPoolExecutor
way, host, port, times = sys.argv[1], sys.argv[2], int(sys.argv[3]), int((sys.argv + [1])[4])
proxy = urllib.parse.urlsplit(os.environ["https_proxy"])
def over(stream):
    stream.sendall(b"GET /hello HTTP/1.0\r\n\r\n")
    return stream.makefile("rb").read().split(b"\r\n\r\n")[1]
def plain():
    return urllib.request.urlopen(f"http://{host}:{port}/hello").read()
def post():
    body = os.urandom(3_000_000)
    return b"same" if urllib.request.urlopen(f"http://{host}:{port}/", body).read() == body else b"different"
def tunnel():
    connection = http.client.HTTPConnection(proxy.hostname, proxy.port)
    connection.set_tunnel(host, port)
    connection.connect()
    return over(connection.sock)
def socks():
    stream = socket.create_connection((proxy.hostname, proxy.port))
    stream.sendall(b"\5\1\0")
    stream.recv(2)
    stream.sendall(b"\5\1\0\3" + bytes([len(host)]) + host.encode() + port.to_bytes(2, "big"))
    code = stream.recv(10)[1]
    return over(stream) if code == 0 else b"socks code %d" % code
def raw():
    return over(socket.create_connection((host, port)))
def once(_):
    try:
        return globals()[way]().decode()
    except OSError as error:
        return f"failed: {error}"
print(*ThreadPoolExecutor(times).map(once, range(times)), sep="\n")
"#;

/// Starts a server, and writes the role `online`. `PORT` in `role` stands for the server's port.
fn serve(world: &World, role: &str) -> Server {
    world.write("net.py", CLIENT);
    world.write("../site/hello", "hello");
    world.resolve_locally(&["allowed.test", "a.wild.test", "bad.wild.test", "new.test", "other.test"]);
    let server = Server::start(world.home.join("code/site"));
    world.write_config("roles/online.toml", &role.replace("PORT", &server.port.to_string()));
    server
}

fn an_allowed_name_is_reached_in_every_way_with_no_gate(world: &World) {
    let server = serve(world, "[network]\nallow = ['allowed.test', '*.wild.test:PORT']");
    world.shell("git clone -q --bare . ../site/shop.git; git -C ../site/shop.git update-server-info");
    let port = server.port;
    let agent = format!(
        "for way in plain post tunnel socks raw; do python3 net.py $way Allowed.Test. {port}; done; python3 net.py plain a.wild.test {port}
         git clone -q http://allowed.test:{port}/shop.git /tmp/clone; cat /tmp/clone/src/app.txt"
    );
    assert_eq!(world.run_in_sandbox_as("online", "fetcher", &agent), "hello\nsame\nhello\nhello\nhello\nhello\ngood\n");
    assert!(server.requests()[0].starts_with("GET /hello HTTP/1.1\r\n"), "{:?}", server.requests());
    let first = world.events("fetcher").into_iter().find(|event| event["kind"] == "connection").unwrap();
    assert_eq!(
        (text(&first["host"]), &first["port"], text(&first["rule"])),
        ("allowed.test", &json!(port), "network.allow \"allowed.test\" (online)")
    );
}

fn an_unlisted_name_opens_one_gate_for_twenty_connections(world: &World) {
    let server = serve(world, "");
    let port = server.port;
    let check = format!(
        "test $(python3 net.py plain new.test {port}) = hello && python3 net.py plain a.wild.test {port} | grep 'nobody is asked'"
    );
    world.add("crowd", &["--check", &check], &format!("python3 net.py tunnel new.test {port} 20; python3 net.py plain new.test {port}; python3 net.py plain other.test {port} 3; python3 net.py plain other.test {port}"));
    let (id, gate) = world.wait_for_gate("crowd");
    assert_eq!(
        (text(&gate["kind"]), text(&gate["subject"]), text(&gate["rule"])),
        ("network", &*format!("new.test:{port}"), "network.default \"ask\" (coder)")
    );
    assert_eq!(server.requests(), [""; 0]);
    world.checkrein(&["approve", &id]);
    world.checkrein(&["deny", &world.wait_for_gate("crowd").0, "--reason", "not that one"]);

    assert_eq!(world.wait("crowd")["verdict"], "verified");
    let log = world.checkrein(&["log", "crowd"]);
    assert!(log.starts_with(&"hello\n".repeat(21)), "{log}");
    assert_eq!(
        log.lines()
            .filter(|line| line.starts_with("failed") && line.contains("the developer said no: not that one"))
            .count(),
        4,
        "{log}"
    );
    assert_eq!((world.gates_opened("crowd").len(), server.requests().len()), (2, 22));
}

fn a_denied_name_a_raw_socket_and_an_ungranted_port_get_nothing(world: &World) {
    let server = serve(world, "[network]\nallow = ['*']\ndeny = ['bad.wild.test']");
    let port = server.port;
    let ask = |id: &str, role: &str, way_and_host: &str| {
        world.run_in_sandbox_as(role, id, &format!("python3 net.py {way_and_host} {port}"))
    };
    let rule = "by network.deny \"bad.wild.test\" (online)";
    assert_contains(ask("plain", "online", "plain bad.wild.test").lines().last().unwrap(), rule);
    assert_contains(ask("tunnel", "online", "tunnel BAD.wild.test.").lines().last().unwrap(), rule);
    let socks = ask("socks", "online", "socks bad.wild.test");
    assert!(socks.contains(rule) && socks.ends_with("socks code 2\n"), "{socks}");
    assert_contains(ask("reviewer", "reviewer", "plain allowed.test"), "checkrein agent request --host allowed.test");
    assert_contains(ask("raw", "online", "raw 127.0.0.1"), "Connection refused");
    for (number, host) in ["127.0.0.1", "localhost", "::ffff:127.0.0.1"].iter().enumerate() {
        assert_contains(
            ask(&format!("local-{number}"), ["online", "coder"][number % 2], &format!("socks {host}")),
            &format!("checkrein agent request --port {port}"),
        );
    }
    assert_contains(ask("numeric", "online", "tunnel 2130706433"), "400");
    assert_eq!((server.requests(), text(&world.latest_run("plain")["denials"][0]["kind"])), (vec![], "network"));
}

fn an_allowed_name_that_resolves_to_the_host_needs_its_address_named_too(world: &World) {
    let server = serve(world, "[network]\nallow = ['rebound.test']");
    world
        .write_config("roles/named.toml", &format!("[network]\nallow = ['rebound.test', '127.0.0.1:{}']", server.port));
    world.write("../hosts", "127.0.0.1 rebound.test\n");
    let both = format!(
        "for role in online named; do $CHECKREIN run --id $role --role $role -- python3 net.py plain rebound.test {}; done; $CHECKREIN shutdown",
        server.port
    );
    world.shell_after_mounting("mount --bind ../hosts /etc/hosts", &both);
    assert_contains(
        world.checkrein(&["log", "online"]),
        "local and private addresses (every role): 127.0.0.1 is such an address",
    );
    assert_eq!((world.checkrein(&["log", "named"]), server.requests().len()), ("hello\n".into(), 1));
}

fn a_program_that_ignores_the_proxy_gets_the_same_gates_and_denials(world: &World) {
    let server = serve(world, "[network]\nallow = ['allowed.test:PORT']\ndeny = ['bad.wild.test']");
    let port = server.port;
    // The task can still listen on the port that it connects to elsewhere.
    let agent = format!(
        "python3 net.py raw new.test {port} 20; python3 net.py raw bad.wild.test {port}; python3 net.py raw 198.18.9.9 {port}
         python3 -c \"import socket; own = socket.create_server(('', {port})); socket.create_connection(('allowed.test', {port}))\""
    );
    let check = format!(
        "python3 net.py raw new.test {port} | grep hello && python3 net.py raw other.test {port} | grep 'not known'"
    );
    world.add("direct", &["--role", "online", "--check", &check], &agent);
    let (id, gate) = world.wait_for_gate("direct");
    assert_eq!((text(&gate["subject"]), server.requests().len()), (&*format!("new.test:{port}"), 0));
    world.checkrein(&["approve", &id]);

    let run = world.wait("direct");
    let log = world.checkrein(&["log", "direct"]);
    assert_eq!((text(&run["verdict"]), world.gates_opened("direct").len()), ("verified", 1), "{run:#}\n{log}");
    assert!(log.starts_with(&"hello\n".repeat(20)) && log.ends_with("Network is unreachable\n"), "{log}");
    assert_contains(&log, "checkrein: denied a connection to `bad.wild.test`");
    let denied: Vec<_> = run["denials"].as_array().unwrap().iter().map(|denial| text(&denial["subject"])).collect();
    assert_eq!(denied, ["bad.wild.test", "other.test"]);

    world.write_config("roles/strict.toml", "[network]\ndefault = 'deny'\nallow = ['allowed.test:1']");
    let log = world.run_in_sandbox_as("strict", "port", &format!("python3 net.py raw allowed.test {port}"));
    assert!(log.contains("agent request --host allowed.test") && log.ends_with("Permission denied\n"), "{log}");
}

fn a_connection_beyond_the_limit_is_refused_and_every_kind_of_lookup_works(world: &World) {
    let server = serve(world, "[network]\nallow = ['allowed.test']");
    world.write(
        "many.py",
        "import socket, sys\nopened = []
print(len(socket.getaddrinfo('allowed.test', 1, socket.AF_INET, socket.SOCK_STREAM, 0, socket.AI_ADDRCONFIG)), flush=True)
try:\n    while len(opened) < 400: opened.append(socket.create_connection(('allowed.test', sys.argv[1])))
except PermissionError:\n    print(len(opened))",
    );
    let log = world.run_in_sandbox_as("online", "many", &format!("python3 many.py {}", server.port));
    assert_eq!(log, "1\ncheckrein: a sandbox can have only 384 connections open\n384\n");
}

fn no_dns_query_leaves_for_a_name_that_is_not_allowed(world: &World) {
    // In a network namespace of the test's own, this server is the host's resolver. It says that no name exists.
    world.write(
        "../resolver.py",
        "import fcntl, socket, struct, subprocess, sys, threading
server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
fcntl.ioctl(server, 0x8914, struct.pack('16sH22x', b'lo', 9))
server.bind(('127.0.0.1', 53))
def serve():
    while True:
        query, client = server.recvfrom(512)
        print('asked for', query[13:13 + query[12]].decode(), flush=True)
        server.sendto(query[:2] + b'\\x81\\x83' + query[4:], client)
threading.Thread(target=serve, daemon=True).start()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)",
    );
    world.write("net.py", CLIENT);
    world.write("../resolv.conf", "nameserver 127.0.0.1\n");
    world.write_config(
        "roles/online.toml",
        "gates.timeout = '1s'\n[network]\nallow = ['allowed.test']\ndeny = ['denied.test']",
    );
    world.write(
        "agent.sh",
        "for name in allowed denied unanswered; do getent hosts $name.test; python3 net.py raw $name.test 80; done",
    );
    let asked = world.shell(
        "unshare -Urmn sh -ec 'mount --bind ../resolv.conf /etc/resolv.conf
         python3 ../resolver.py sh -c \"$CHECKREIN run --id work --role online -- sh agent.sh; $CHECKREIN shutdown\"'",
    );
    assert!(!asked.is_empty() && asked.lines().all(|line| line == "asked for allowed"), "{asked}");
    assert_eq!(world.gates_opened("work"), ["unanswered.test:80"]);
}

fn a_name_with_a_local_address_is_approved_together_with_it(world: &World) {
    let server = serve(world, "");
    world.write("../hosts", "127.0.0.1 mirror.test\n");
    let fetch = format!("python3 net.py plain mirror.test {}", server.port);
    world.shell_after_mounting(
        "mount --bind ../hosts /etc/hosts",
        &format!("$CHECKREIN add --id work --check '{fetch} | grep hello' -- sh -c '{fetch}; touch made'"),
    );
    let (id, gate) = world.wait_for_gate("work");
    assert_eq!(text(&gate["subject"]), format!("mirror.test:{} at 127.0.0.1", server.port));
    world.checkrein(&["approve", &id]);
    assert_eq!((text(&world.wait("work")["verdict"]), world.gates_opened("work").len()), ("verified", 1));
    assert_eq!(world.checkrein(&["log", "work"]), "hello\n");
}

fn a_granted_host_port_is_reachable_at_the_same_number(world: &World) {
    let server = serve(world, "[network]\nports = [PORT]");
    let fetch = format!("python3 net.py raw localhost {}", server.port);
    let run = world.run("database", &["--role", "online", "--check", &format!("{fetch} | grep hello")], &fetch);
    assert_eq!((world.checkrein(&["log", "database"]), text(&run["verdict"])), ("hello\n".into(), "verified"));

    world.add(
        "asker",
        &[],
        &format!("{fetch}; checkrein agent request --port {} --reason 'the tests need it'; {fetch}", server.port),
    );
    world.approve_next_gate("asker");
    world.wait("asker");
    assert!(world.checkrein(&["log", "asker"]).ends_with(&format!("refused\ngranted: port {}\nhello\n", server.port)));
}

fn two_runs_each_publish_port_3000(world: &World) {
    world.write_config("roles/web.toml", "[network]\npublish = [3000]");
    let agent = "python3 -c \"import os, socket; server = socket.create_server(('localhost', 3000)); print('up', flush=True)\nclient, _ = server.accept(); client.sendall(client.recv(9) + os.environ['CHECKREIN_RUN'].encode())\"";
    for id in ["one", "two"] {
        world.add(id, &["--role", "web"], agent);
    }
    let ports = ["one", "two"].map(|id| {
        world.wait_for_log(id, "up");
        world.latest_run(id)["ports"][0]["host_port"].as_u64().unwrap() as u16
    });
    Terminal::checkrein(world, &[]).see(&format!("its port 3000 is at 127.0.0.1:{}", ports[0]));
    for (id, port) in ["one", "two"].into_iter().zip(ports) {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        let mut answer = String::new();
        stream.write_all(b"from ").unwrap();
        stream.read_to_string(&mut answer).unwrap();
        assert_eq!((answer, &world.wait(id)["ports"]), (format!("from {id}.1"), &json!([])));
    }
}

fn the_hosts_own_proxy_is_honoured_and_its_login_stays_outside(world: &World) {
    // The address is reserved for documentation. Nothing connects to it, because the test's own proxy answers for it.
    let upstream = serve(world, "[network]\nallow = ['203.0.113.7']");
    let proxy = format!("http://me:secret-canary@127.0.0.1:{}", upstream.port);
    let agent =
        "python3 net.py plain 203.0.113.7 80; python3 net.py tunnel 203.0.113.7 443; env | grep -c secret-canar; true";
    world.shell(&format!(
        "http_proxy={proxy} HTTPS_PROXY={proxy} $CHECKREIN run --id behind --role online -- sh -c '{agent}'"
    ));
    assert_eq!(world.checkrein(&["log", "behind"]), "hello\nhello\n0\n");
    assert!(upstream.requests().len() >= 2, "{:?}", upstream.requests());
    for (request, start) in
        upstream.requests().iter().zip(["GET http://203.0.113.7:80/hello ", "CONNECT 203.0.113.7:443 "])
    {
        assert!(
            request.starts_with(start) && request.contains("Proxy-Authorization: Basic bWU6c2VjcmV0LWNhbmFyeQ=="),
            "{request}"
        );
    }
}

as_root_and_as_user!(
    an_allowed_name_that_resolves_to_the_host_needs_its_address_named_too,
    an_allowed_name_is_reached_in_every_way_with_no_gate,
    an_unlisted_name_opens_one_gate_for_twenty_connections,
    a_denied_name_a_raw_socket_and_an_ungranted_port_get_nothing,
    a_program_that_ignores_the_proxy_gets_the_same_gates_and_denials,
    a_connection_beyond_the_limit_is_refused_and_every_kind_of_lookup_works,
    no_dns_query_leaves_for_a_name_that_is_not_allowed,
    a_name_with_a_local_address_is_approved_together_with_it,
    a_granted_host_port_is_reachable_at_the_same_number,
    two_runs_each_publish_port_3000,
    the_hosts_own_proxy_is_honoured_and_its_login_stays_outside,
);
