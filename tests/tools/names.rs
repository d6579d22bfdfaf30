//! Tests programs that ignore the proxy variables, against servers that the test starts.

use std::net::TcpListener;
use std::process::Stdio;

use crate::clients::KillOnDrop;
use crate::support::*;

as_root_and_as_user!(java_reaches_only_an_allowed_name, git_over_ssh_reaches_only_an_allowed_name);

fn write_role(world: &World, files: &str) {
    world.resolve_locally(&["allowed.test", "denied.test"]);
    world.write_config(
        "roles/coder.toml",
        &format!("files.host = [{files}]\n[network]\ndefault = 'deny'\nallow = ['allowed.test']"),
    );
}

fn denied(world: &World) -> Vec<String> {
    let run = world.latest_run("work");
    run["denials"].as_array().unwrap().iter().map(|denial| text(&denial["subject"]).into()).collect()
}

fn java_reaches_only_an_allowed_name(world: &World) {
    world.write("../site/hello", "hello");
    let server = Server::start(world.home.join("code/site"));
    write_role(world, "");
    world.write(
        "Fetch.java",
        r#"import java.net.*;
        import java.net.http.*;
        public class Fetch {
            public static void main(String[] urls) {
                for (String url : urls) try {
                    System.out.println(new String(URI.create(url).toURL().openStream().readAllBytes()));
                    var request = HttpRequest.newBuilder(URI.create(url)).build();
                    System.out.println(HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString()).body());
                } catch (Exception error) {
                    System.out.println(error.getClass().getSimpleName());
                }
            }
        }"#,
    );
    let urls = ["allowed.test", "denied.test", "127.0.0.1"].map(|host| format!("http://{host}:{}/hello", server.port));
    let log = world.run_in_sandbox("work", &format!("java Fetch.java {} 2>/dev/null", urls.join(" ")));
    assert_eq!(log, "hello\nhello\nUnknownHostException\nConnectException\n");
    assert_eq!((server.requests().len(), denied(world)), (2, vec!["denied.test".into()]));
}

fn git_over_ssh_reaches_only_an_allowed_name(world: &World) {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let home = world.home.display();
    world.write("../ssh/passwd", format!("git:x:1234:1234::{home}:/bin/sh\n"));
    world.write(
        "../ssh/config",
        format!("ListenAddress 127.0.0.1:{port}\nHostKey {home}/code/ssh/host\nAuthorizedKeysFile {home}/code/ssh/user.pub\nStrictModes no\nPidFile none\n"),
    );
    // ssh needs an account, which the test's user does not have. It gets one in namespaces of its own.
    let as_git = |command: &str| {
        let script =
            format!("mount --bind ../ssh/passwd /etc/passwd; exec unshare --map-user=1234 --map-group=1234 {command}");
        let mut unshare = world.command("unshare");
        unshare.args(["-Urm", "sh", "-ec", &script]).stdout(Stdio::null());
        unshare
    };
    for key in ["host", "user"] {
        assert!(as_git(&format!("ssh-keygen -q -t ed25519 -N '' -f ../ssh/{key}")).status().unwrap().success());
    }
    world.shell("git clone -q --bare . ~/shop.git");
    let _server = KillOnDrop(as_git("/usr/sbin/sshd -D -f ../ssh/config").spawn().unwrap());
    eventually(|| std::net::TcpStream::connect(("127.0.0.1", port)).map_err(|error| error.to_string()));

    write_role(world, "'../ssh/user'");
    let agent = format!(
        "export GIT_SSH_COMMAND='ssh -i {home}/code/ssh/user -o StrictHostKeyChecking=accept-new'
         for host in allowed.test denied.test 127.0.0.1; do
             git clone -q ssh://git@$host:{port}{home}/shop.git /tmp/$host 2>/dev/null && cat /tmp/$host/src/app.txt || echo nothing
         done"
    );
    assert_eq!(world.run_in_sandbox("work", &agent), "good\nnothing\nnothing\n");
    assert_eq!(denied(world), ["denied.test"]);
}
