//! A state directory on a file system of its own, which a test can fill.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Stdio};

use crate::support::*;

/// A world whose state is on a small file system. That file system is mounted only in the namespace of `holder`.
pub struct SmallDiskWorld {
    pub world: World,
    holder: NamespaceHolder,
    megabytes: usize,
}

/// The process that keeps the mount namespace alive.
struct NamespaceHolder(Child);

impl Drop for NamespaceHolder {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl SmallDiskWorld {
    pub fn new(outer: &World, megabytes: usize) -> Self {
        let world = World::new(outer.home.join("bin/checkrein"));
        let mount =
            format!("mkdir -p $S; mount -t tmpfs -o size={megabytes}m,mode=700 none $S; touch $S/mounted; read -r end");
        let mut command = outer.command("unshare");
        let holder = NamespaceHolder(
            command.args(["-Urm", "sh", "-ec", &mount]).env("S", &world.state).stdin(Stdio::piped()).spawn().unwrap(),
        );
        let enter = format!("nsenter -t {} -U -m --preserve-credentials env -C \"$PWD\"", holder.0.id());
        outer.install_script("checkrein", &format!("#!/bin/sh\nexec {enter} {} \"$@\"", outer.program.display()));
        let this = Self { world, holder, megabytes };
        eventually(|| this.state("mounted").metadata().map_err(|error| error.to_string()));
        this
    }

    /// Returns the path by which the test reaches a file in the state directory.
    pub fn state(&self, name: &str) -> PathBuf {
        format!("/proc/{}/root{}/{name}", self.holder.0.id(), self.world.state.display()).into()
    }

    /// Fills the file system. It is shrunk first, because writing gigabytes would take most of the test's time.
    pub fn fill(&self) {
        let usage = rustix::fs::statvfs(self.state("")).unwrap();
        let used_megabytes = ((usage.f_blocks - usage.f_bfree) * usage.f_frsize) >> 20;
        self.resize(used_megabytes as usize + 16);
        // If the filler cannot even be created, the file system is full already.
        let Ok(mut filler) = fs::File::options().append(true).create(true).open(self.state("filler")) else { return };
        while filler.write_all(&vec![0; 1 << 20]).is_ok() {}
    }

    /// Undoes [`Self::fill`].
    pub fn free(&self) {
        self.resize(self.megabytes);
        self.world.write(self.state("filler"), "");
    }

    fn resize(&self, megabytes: usize) {
        self.world.shell(&format!(
            "nsenter -t {} -U -m --preserve-credentials mount --options-mode ignore -o remount,size={megabytes}m {}",
            self.holder.0.id(),
            self.world.state.display()
        ));
    }

    /// Asserts that no sandbox has left a mount, and that the store is intact and has this many tasks.
    pub fn assert_clean(&self, tasks: usize) {
        let world = &self.world;
        let mounts = fs::read_to_string(format!("/proc/{}/mountinfo", self.holder.0.id())).unwrap();
        assert_eq!(mounts.matches(world.root.to_str().unwrap()).count(), 1, "{mounts}");
        fs::copy(self.state("checkrein.db"), world.root.join("checkrein.db")).unwrap();
        let write_ahead_log = self.state("checkrein.db-wal");
        if write_ahead_log.exists() {
            fs::copy(write_ahead_log, world.root.join("checkrein.db-wal")).unwrap();
        }
        let store = rusqlite::Connection::open(world.root.join("checkrein.db")).unwrap();
        let query = |sql: &str| store.query_row(sql, [], |row| row.get::<_, String>(0)).unwrap();
        assert_eq!(
            (query("PRAGMA integrity_check"), query("SELECT count(*) || '' FROM tasks")),
            ("ok".into(), tasks.to_string())
        );
    }
}
