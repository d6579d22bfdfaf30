//! Tests that each run gets its own database on a real PostgreSQL server, with the role from docs/day.md.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use crate::support::*;

as_root_and_as_user!(each_run_has_a_database_of_its_own_and_leaves_none);

/// A PostgreSQL server on the loopback interface, which stops when it is dropped.
struct Postgres {
    server: Child,
    port: String,
    _directory: tempfile::TempDir,
}

impl Postgres {
    fn start(world: &World) -> Self {
        let programs = world.shell("dirname \"$(ls /usr/lib/postgresql/*/bin/initdb | tail -1)\"").trim().to_owned();
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
        let directory = tempfile::tempdir().unwrap();
        // PostgreSQL refuses to run as root or as a user with no name, so it runs as `nobody` in a user namespace.
        let as_nobody = |program: &str| {
            let mut command = Command::new("unshare");
            command
                .args(["--user", "--map-user=65534", &format!("{programs}/{program}")])
                .env_clear()
                .env("PATH", "/usr/bin:/bin");
            command.env("PGDATA", directory.path().join("data")).current_dir("/").process_group(0);
            command
        };
        let made = World::output_of(as_nobody("initdb").args(["--auth=trust", "--username=shop", "--no-sync"]));
        assert_eq!(made.code, 0, "{made:?}");
        let settings = ["-p", &port, "-k", "", "-h", "127.0.0.1", "-F"];
        let server = as_nobody("postgres").args(settings).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let postgres = Self { server, port, _directory: directory };

        world.export("PATH", &format!("{programs}:/usr/bin:/bin"));
        for (name, value) in [("PGHOST", "127.0.0.1"), ("PGPORT", &postgres.port), ("PGUSER", "shop")] {
            world.export(name, value);
        }
        eventually(|| ensure(World::output_of(&mut world.command("pg_isready")).code == 0, "PostgreSQL to start"));
        postgres
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        signal(self.server.id() as i32, rustix::process::Signal::QUIT);
        let _ = self.server.wait();
    }
}

fn each_run_has_a_database_of_its_own_and_leaves_none(world: &World) {
    let postgres = Postgres::start(world);
    let page = include_str!("../../docs/day.md");
    let role = page.split("```").find(|block| block.contains("createdb")).unwrap().strip_prefix("toml").unwrap();
    world.write_config("roles/database.toml", &role.replace("5432", &postgres.port));
    let databases = || world.shell("psql -Atc \"SELECT datname FROM pg_database WHERE datname LIKE 'run_%'\" postgres");

    // Each task keeps a connection open. Creating the table would fail if two sandboxes shared a database.
    let table = "psql -qc 'CREATE TABLE orders (id int)'";
    for id in ["finishes", "killed"] {
        let script = format!(
            "set -e; {table}; psql -Atc 'SELECT current_database()'; psql -c 'SELECT pg_sleep(300)' & {HOLD_AT_GATE}; touch made"
        );
        world.add(id, &["--role", "database", "--check", table], &script);
    }
    let mut own = ["finishes", "killed"].map(|id| {
        world.wait_for_gate(id);
        world.checkrein(&["log", id])
    });
    own.sort();
    let mut existing: Vec<_> = databases().split_inclusive('\n').map(str::to_owned).collect();
    existing.sort();
    assert!(own[0] != own[1] && existing == own, "{own:?} {existing:?}");

    world.checkrein(&["kill", "killed"]);
    world.approve_next_gate("finishes");
    assert_eq!(
        (&world.wait("finishes")["verdict"], &world.wait("killed")["ending"]),
        (&json!("verified"), &json!("killed"))
    );
    assert_eq!(databases(), "");
}
