//! Benchmarks of the overhead that the sandbox, the filter and the evidence add to real work.

use jiff::Timestamp;

use crate::measure::{Bench, Target, compare, medians};
use crate::support::{KEY, Model, World, text};

/// A Python script that prints the milliseconds to the first byte of each of 200 replies. Its arguments are the
/// server's address and the size of a request in bytes.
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

/// Measures the filter's cost for each program start.
pub fn short_commands(bench: &Bench) {
    let count = 2000 * bench.scale;
    let script = format!("for n in $(seq {count}); do /bin/true; done");
    compare_with_bare(bench, &format!("{count} short commands"), &script, "", 1.3, 7);
}

/// Measures a clean release build of a small crate.
pub fn cargo_build(bench: &Bench) {
    use_project(bench, "crate");
    let script =
        format!("for n in $(seq {}); do cargo build -q --offline --release --target-dir target/$n; done", bench.scale);
    compare_with_bare(
        bench,
        &format!("cargo build of serde_json, {} clean", bench.scale),
        &script,
        "rm -r target",
        1.05,
        5,
    );
}

/// Measures a clean install of npm packages from the cache.
pub fn npm_ci(bench: &Bench) {
    use_project(bench, "site").shell(&format!("cp -R {}/npm-cache ~/.npm", bench.peers));
    let script =
        format!("for n in $(seq {}); do npm ci --silent --offline --no-audit --no-update-notifier; done", bench.scale);
    compare_with_bare(
        bench,
        &format!("npm ci of eslint and express, {} clean", bench.scale),
        &script,
        "rm -r node_modules",
        1.3,
        7,
    );
}

/// Compares the time from the agent's end to the verdict with the time of the same check outside a sandbox.
pub fn verification(bench: &Bench) {
    let world = use_project(bench, "crate");
    let check = "cargo build -q --offline";
    for page in 0..20 * bench.scale {
        world.write(format!("docs/{page}.md"), "A page\n");
    }
    // The sleep lets the files' timestamps age, as they have in a project that is in use.
    world.shell(&format!("{check}; sleep 3"));
    let mut round = 0;
    let [own, bare] = medians(9, || {
        round += 1;
        let id = format!("edit-{round}");
        let edit = format!("sed -i 's/: [0-9]*/: {round}/' src/main.rs");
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
        Target::MaxExtraMillis(100.0),
    );
}

/// Compares recording a flood of terminal output with sending it through tmux.
pub fn terminal_output(bench: &Bench) {
    let world = &bench.world;
    let megabytes = 100 * bench.scale;
    world.write_config("roles/coder.toml", "limits.output = '4GiB'");
    let script = format!(
        "yes 'src/shop/total.rs:120: the quick brown fox jumps over the lazy dog again' | head -c {megabytes}000000"
    );
    let tmux = format!(
        "tmux -S ../tmux -f /dev/null new -d -x 100 -y 30 \"{script}; tmux wait-for -S over\" \\; wait-for over"
    );
    let [own, tmux] = medians(bench.repeats(3), || [bench.task(&script), bench.command(&["sh", "-c", &tmux])]);
    compare(&format!("{megabytes} MB of output, recorded"), own, ("tmux", tmux), Target::MaxRatio(1.0));
}

/// Measures the latency that the gateway adds to a model call.
pub fn gateway(bench: &Bench) {
    let world = &bench.world;
    let size = 100_000 * bench.scale;
    let model = Model::start(world, []);
    world.export("ANTHROPIC_API_KEY", KEY);
    world.write("caller.py", CALLER);
    let direct = world.shell(&format!("python3 caller.py 127.0.0.1:{} {size}", model.port));
    world.run("calls", &["--provider", "anthropic"], &format!("python3 caller.py $ANTHROPIC_BASE_URL {size}"));
    let through = world.checkrein(&["log", "calls"]);
    let mut pairs = through.lines().zip(direct.lines());
    let [own, direct] = medians(200, || {
        let (through, direct) = pairs.next().unwrap();
        [through, direct].map(|line| line.parse().expect(line))
    });
    compare(
        &format!("first byte, for a request of {} KB", size / 1000),
        own,
        ("direct", direct),
        Target::MaxExtraMillis(2.0),
    );
}

/// Compares `script` as a task with `script` outside a sandbox. `clean` removes what the run outside leaves behind.
fn compare_with_bare(bench: &Bench, work: &str, script: &str, clean: &str, max_ratio: f64, repeats: usize) {
    let script = format!("set -e; {script}");
    bench.task("true");
    let [own, bare] = medians(bench.repeats(repeats), || {
        let times = [bench.task(&script), bench.command(&["sh", "-c", &script])];
        bench.world.shell(clean);
        times
    });
    compare(work, own, ("bare", bare), Target::MaxRatio(max_ratio));
}

/// Copies one of the projects from `benches/gather-peers` into the user's project, and commits it.
fn use_project<'a>(bench: &'a Bench, name: &str) -> &'a World {
    let world = bench.with_tools();
    world.shell(&format!(
        "cp -R {}/{name}/. .; printf '/target\\nnode_modules\\n' > .gitignore; git add -A; git commit -qm Project",
        bench.peers
    ));
    world
}
