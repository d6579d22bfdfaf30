//! One-byte files that can be raised while the store is locked or the disk is full.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::config::places::Places;
use crate::error::{Attempt, Result};
use crate::policy::admission::Admission;

pub struct Flag(PathBuf);

/// The flags that concern every run.
pub struct Switches {
    /// The kill switch was thrown.
    pub stopped: Flag,
    /// `pause --all` holds admission.
    pub paused: Flag,
    /// A console has frozen every run, and is asking whether to kill them.
    pub frozen: Flag,
    /// The scheduler was asked to leave, so runners do not bring it back.
    pub shut_down: Flag,
}

impl Flag {
    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Gives the file its block now, so that raising it later needs no space.
    pub fn allocate(&self) -> io::Result<()> {
        let file = self.open()?;
        if file.metadata()?.len() == 0 {
            rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, 1).or_else(|_| file.set_len(1))?;
        }
        Ok(())
    }

    pub fn set(&self, raised: bool) -> Result<()> {
        let write = || self.open()?.write_all_at(&[u8::from(raised)], 0);
        write().cannot(format_args!("write the flag {}", self.0.display()))
    }

    pub fn is_raised(&self) -> bool {
        // A flag that was never made is not raised. A kill also ends the sandbox directly, whatever is read here.
        File::open(&self.0).is_ok_and(|file| is_raised(&file))
    }

    fn open(&self) -> io::Result<File> {
        File::options().write(true).create(true).truncate(false).open(&self.0)
    }
}

pub fn is_raised(file: &File) -> bool {
    let mut byte = [0];
    file.read_exact_at(&mut byte, 0).is_ok() && byte != [0]
}

impl Switches {
    pub fn of(places: &Places) -> Self {
        let flag = |name: &str| Flag(places.state.join("flags").join(name));
        Self { stopped: flag("stopped"), paused: flag("paused"), frozen: flag("frozen"), shut_down: flag("shut-down") }
    }

    pub fn allocate(places: &Places) -> Result<Self> {
        let switches = Self::of(places);
        let flags = [&switches.stopped, &switches.paused, &switches.frozen, &switches.shut_down];
        fs::create_dir_all(places.state.join("flags"))
            .and_then(|()| flags.iter().try_for_each(|flag| flag.allocate()))
            .cannot("prepare the kill switch's flags")?;
        Ok(switches)
    }

    pub fn admission(&self) -> Admission {
        if self.stopped.is_raised() {
            Admission::Stopped
        } else if self.paused.is_raised() || self.frozen.is_raised() {
            Admission::Paused
        } else {
            Admission::Open
        }
    }
}
