//! Tests real clients through the proxy, against servers that the test starts.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use crate::installed::node;
use crate::support::*;

const TLS_SERVER: &str = "import http.server, ssl
server = http.server.ThreadingHTTPServer(('127.0.0.1', 0), http.server.SimpleHTTPRequestHandler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain('../../cert.pem', '../../key.pem')
server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()";

/// One shell line for each client. Each fetches from `URL` and prints "hello".
const CLIENTS: [&str; 6] = [
    "curl -fsS URL/hello",
    "curl -fsS -x \"socks5h://${https_proxy#*//}\" URL/hello",
    "rm -rf /tmp/clone; git clone -q URL/shop.git /tmp/clone && echo hello",
    "python3 -c \"import urllib.request as it; print(it.urlopen('URL/hello').read().decode(), end='')\"",
    "node -e \"fetch('URL/hello').then(it => it.ok ? it.text() : process.exit(1)).then(it => process.stdout.write(it))\"",
    "node -e \"const url = 'URL/hello'; require(url.split(':')[0]).get(url, it => it.statusCode == 200 ? it.pipe(process.stdout) : process.exit(1))\"",
];

pub struct KillOnDrop(pub Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn every_client_reaches_an_allowed_name_and_sees_the_rule_for_a_denied_one(world: &World) {
    world.write("../site/hello", "hello\n");
    world.shell(
        "git clone -q --bare . ../site/shop.git; git -C ../site/shop.git update-server-info; cd ~
         openssl req -x509 -newkey rsa:2048 -nodes -days 2 -keyout key.pem -out cert.pem -subj /CN=allowed.test -addext subjectAltName=DNS:allowed.test 2>/dev/null",
    );
    let site = world.home.join("code/site");
    let mut tls = KillOnDrop(
        world
            .command("python3")
            .args(["-c", TLS_SERVER])
            .current_dir(&site)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    let tls_port = BufReader::new(tls.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let plain = Server::start(site);
    world.resolve_locally(&["allowed.test", "denied.test", "impostor.test"]);
    world.write_config(
        "roles/online.toml",
        "[network]\nallow = ['allowed.test', 'impostor.test']\ndeny = ['denied.test']",
    );
    let certificates = ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"]
        .map(|name| format!("{name}=~/cert.pem"))
        .join(" ");
    let environment = format!("{} {certificates}", node(world));
    let try_all = |id: &str, url: String| {
        world.write(
            "../agent.sh",
            CLIENTS.map(|client| format!("({}) || echo FAILED; echo ---\n", client.replace("URL", &url))).concat(),
        );
        world.shell(&format!("{environment} $CHECKREIN run --id {id} --role online -- sh -c \"$(cat ../agent.sh)\""));
        assert_eq!(world.gates_opened(id), [""; 0]);
        world.checkrein(&["log", id]).split_terminator("---\n").map(str::to_owned).collect::<Vec<_>>()
    };

    for (scheme, port) in [("http", plain.port.to_string()), ("https", tls_port.clone())] {
        assert_eq!(try_all(scheme, format!("{scheme}://allowed.test:{port}")), ["hello\n"; 6]);
        let reached = plain.requests().len();
        let outputs = try_all(&format!("denied-{scheme}"), format!("{scheme}://denied.test:{port}"));
        assert_eq!(outputs.len(), CLIENTS.len(), "{outputs:?}");
        for printed in outputs {
            assert!(
                printed.contains("by network.deny \"denied.test\" (online)") && printed.ends_with("FAILED\n"),
                "{printed}"
            );
        }
        assert_eq!(plain.requests().len(), reached);
    }
    let unverified = try_all("impostor", format!("https://impostor.test:{tls_port}"));
    assert_eq!(unverified.len(), CLIENTS.len(), "{unverified:?}");
    assert!(
        unverified.iter().all(|printed| printed.ends_with("FAILED\n")),
        "certificates are still checked: {unverified:?}"
    );
}

fn node_still_reaches_a_server_of_its_own(world: &World) {
    let script = "const server = require('http').createServer((_, it) => it.end('own')).listen(0, 'localhost', async () => {
                      const url = 'http://localhost:' + server.address().port;
                      console.log(await (await fetch(url)).text());
                      require('http').get(url, it => it.on('data', data => { console.log(String(data)); process.exit(); }));
                  });";
    world.write("own.js", script);
    world.shell(&format!("{} $CHECKREIN run --id own -- node own.js", node(world)));
    assert_eq!(world.checkrein(&["log", "own"]), "own\nown\n");
    assert!(world.events("own").iter().all(|event| event["kind"] != "connection"));
}

as_root_and_as_user!(
    every_client_reaches_an_allowed_name_and_sees_the_rule_for_a_denied_one,
    node_still_reaches_a_server_of_its_own,
);
