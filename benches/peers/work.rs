//! What the sandbox, the filter and the evidence add to real work.

use jiff::Timestamp;

use crate::measure::{Bench, Target, compare, medians};
use crate::support::{KEY, Model, World, text};

/// Prints the milliseconds to the first byte of each of 200 replies. Its arguments are the address, and the size of a request.
const CALLER: &str = r#"
import http.client, json, os, sys, time
server = http.client.HTTPConnection(sys.argv[1].removeprefix("http://"))
turns = [{"role": "user", "content": "word " * 200}] * (int(sys.argv[2]) // 1000)
body = json.dumps({"model": "claude-sonnet-4-6", "stream": True, "messages": turns}).encode()
for _ in range(200):
    began = time.perf_counter()
    server.request("POST", "/v1/messages", body, {"x-api-key": os.environ["ANTHROPIC_API_KEY"]})
    reply = server.getresponse()
    assert reply.status == 200 and reply.read(1)
    took = time.perf_counter() - began
    reply.read()
    time.sleep(0.01)
    print(took * 1000)
"#;

pub fn short_commands(bench: &Bench) {
    let count = 2000 * bench.scale;
    let script = format!("for n in $(seq {count}); do /bin/true; done");
    against_bare(bench, &format!("{count} short commands"), &script, "", 1.3, 7);
}

pub fn cargo_build(bench: &Bench) {
    take(bench, "crate");
    let script =
        format!("for n in $(seq {}); do cargo build -q --offline --release --target-dir target/$n; done", bench.scale);
    against_bare(bench, &format!("cargo build of serde_json, {} clean", bench.scale), &script, "rm -r target", 1.05, 5);
}

pub fn npm_ci(bench: &Bench) {
    take(bench, "site").shell(&format!("cp -R {}/npm-cache ~/.npm", bench.peers));
    let script =
        format!("for n in $(seq {}); do npm ci --silent --offline --no-audit --no-update-notifier; done", bench.scale);
    against_bare(
        bench,
        &format!("npm ci of eslint and express, {} clean", bench.scale),
        &script,
        "rm -r node_modules",
        1.3,
        7,
    );
}

/// From the agent's end to the verdict.
pub fn verification(bench: &Bench) {
    let (world, check) = (take(bench, "crate"), "cargo build -q --offline");
    (0..20 * bench.scale).for_each(|page| world.write(format!("docs/{page}.md"), "A page\n"));
    // Its time-stamps must have settled, as they have in a project that is being worked on.
    world.shell(&format!("{check}; sleep 3"));
    let mut round = 0;
    let [own, bare] = medians(9, || {
        round += 1;
        let (id, edit) = (format!("edit-{round}"), format!("sed -i 's/: [0-9]*/: {round}/' src/main.rs"));
        assert_eq!(world.run(&id, &["--check", check], &format!("{edit}; echo >> src/main.rs"))["verdict"], "verified");
        let at = |kind| text(&world.events_of(&id, kind)[0]["at"]).parse::<Timestamp>().unwrap();
        let own = at("verdict").duration_since(at("ended")).as_secs_f64() * 1000.0;
        world.shell(&edit);
        [own, bench.command(&["sh", "-c", check])]
    });
    compare(
        &format!("verifying one line, warm, {} pages", 20 * bench.scale),
        own,
        ("bare", bare),
        Target::AtMostMore(100.0),
    );
}

pub fn terminal_output(bench: &Bench) {
    let (world, megabytes) = (&bench.world, 100 * bench.scale);
    world.configure("roles/coder.toml", "limits.output = '4GiB'");
    let script = format!(
        "yes 'src/shop/total.rs:120: the quick brown fox jumps over the lazy dog again' | head -c {megabytes}000000"
    );
    let tmux = format!(
        "tmux -S ../tmux -f /dev/null new -d -x 100 -y 30 \"{script}; tmux wait-for -S over\" \\; wait-for over"
    );
    let [own, tmux] = medians(bench.repeats(3), || [bench.task(&script), bench.command(&["sh", "-c", &tmux])]);
    compare(&format!("{megabytes} MB of output, recorded"), own, ("tmux", tmux), Target::AtMostTimes(1.0));
}

pub fn gateway(bench: &Bench) {
    let (world, size) = (&bench.world, 100_000 * bench.scale);
    let model = Model::start(world, []);
    world.export("ANTHROPIC_API_KEY", KEY);
    world.write("caller.py", CALLER);
    let direct = world.shell(&format!("python3 caller.py 127.0.0.1:{} {size}", model.port));
    world.run("calls", &["--provider", "anthropic"], &format!("python3 caller.py $ANTHROPIC_BASE_URL {size}"));
    let through = world.checkrein(&["log", "calls"]);
    let mut pairs = through.lines().zip(direct.lines());
    let [own, direct] = medians(200, || <[_; 2]>::from(pairs.next().unwrap()).map(|line| line.parse().expect(line)));
    compare(
        &format!("first byte, for a request of {} KB", size / 1000),
        own,
        ("direct", direct),
        Target::AtMostMore(2.0),
    );
}

/// `clean` takes away what the bare run has left.
fn against_bare(bench: &Bench, work: &str, script: &str, clean: &str, most: f64, repeats: usize) {
    let script = format!("set -e; {script}");
    bench.task("true");
    let [own, bare] = medians(bench.repeats(repeats), || {
        let times = [bench.task(&script), bench.command(&["sh", "-c", &script])];
        bench.world.shell(clean);
        times
    });
    compare(work, own, ("bare", bare), Target::AtMostTimes(most));
}

/// Makes one of the gathered projects the developer's.
fn take<'a>(bench: &'a Bench, name: &str) -> &'a World {
    let world = bench.with_tools();
    world.shell(&format!(
        "cp -R {}/{name}/. .; printf '/target\\nnode_modules\\n' > .gitignore; git add -A; git commit -qm Project",
        bench.peers
    ));
    world
}
