//! A database for each run, on a real PostgreSQL that the test starts. The role is the one in the docs.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use crate::support::*;

as_root_and_as_user!(each_run_has_a_database_of_its_own_and_leaves_none);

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
        // It will not run as root, or as a user with no name. In a user namespace anyone can be nobody.
        let as_nobody = |program: &str| {
            let mut command = Command::new("unshare");
            command
                .args(["--user", "--map-user=65534", &format!("{programs}/{program}")])
                .env_clear()
                .env("PATH", "/usr/bin:/bin");
            command.env("PGDATA", directory.path().join("data")).current_dir("/").process_group(0);
            command
        };
        let made = World::finish(as_nobody("initdb").args(["--auth=trust", "--username=shop", "--no-sync"]));
        assert_eq!(made.code, 0, "{made:?}");
        let settings = ["-p", &port, "-k", "", "-h", "127.0.0.1", "-F"];
        let server = as_nobody("postgres").args(settings).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let postgres = Self { server, port, _directory: directory };

        world.export("PATH", &format!("{programs}:/usr/bin:/bin"));
        [("PGHOST", "127.0.0.1"), ("PGPORT", &postgres.port), ("PGUSER", "shop")]
            .iter()
            .for_each(|(name, value)| world.export(name, value));
        eventually(|| {
            Some(World::finish(&mut world.command("pg_isready"))).filter(|ran| ran.code == 0).ok_or("PostgreSQL".into())
        });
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
    let (postgres, page) = (Postgres::start(world), include_str!("../../docs/day.md"));
    let role = page.split("```").find(|block| block.contains("createdb")).unwrap().strip_prefix("toml").unwrap();
    world.configure("roles/database.toml", &role.replace("5432", &postgres.port));
    let databases = || world.shell("psql -Atc \"SELECT datname FROM pg_database WHERE datname LIKE 'run_%'\" postgres");

    // Each keeps a connection open, and would fail to make its table in a database that has one.
    let table = "psql -qc 'CREATE TABLE orders (id int)'";
    for id in ["finishes", "killed"] {
        let script = format!(
            "set -e; {table}; psql -Atc 'SELECT current_database()'; psql -c 'SELECT pg_sleep(300)' & {HOLD}; touch made"
        );
        world.add(id, &["--role", "database", "--check", table], &script);
    }
    let mut own = ["finishes", "killed"].map(|id| (world.gate(id), world.checkrein(&["log", id])).1);
    own.sort();
    let mut there: Vec<_> = databases().split_inclusive('\n').map(str::to_owned).collect();
    there.sort();
    assert!(own[0] != own[1] && there == own, "{own:?} {there:?}");

    world.checkrein(&["kill", "killed"]);
    world.release("finishes");
    assert_eq!(
        (&world.wait("finishes")["verdict"], &world.wait("killed")["ending"]),
        (&json!("verified"), &json!("killed"))
    );
    assert_eq!(databases(), "");
}
