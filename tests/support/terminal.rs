//! A developer's terminal: a real PTY, read by an emulator other than checkrein's own.

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

use super::{World, eventually};

/// As the kitty protocol sends it, so that the next key is not taken for Alt with it.
pub const ESCAPE: &str = "\x1b[27u";
pub const LEAVE_TYPING: &str = "\x1d";

pub struct Terminal {
    master: Box<dyn MasterPty + Send>,
    keyboard: Box<dyn Write + Send>,
    child: Box<dyn Child + Send + Sync>,
    seen: Arc<Mutex<(vt100::Parser, Vec<u8>)>>,
}

impl Terminal {
    pub fn checkrein(world: &World, arguments: &[&str]) -> Self {
        Self::start(world, &[&[world.program.to_str().unwrap()], arguments].concat())
    }

    pub fn start(world: &World, argv: &[&str]) -> Self {
        let pair = native_pty_system().openpty(PtySize { rows: 24, cols: 80, ..PtySize::default() }).unwrap();
        let mut command = CommandBuilder::from_argv(argv.iter().map(Into::into).collect());
        command.env_clear();
        world.environment().into_iter().for_each(|(name, value)| command.env(name, value));
        command.cwd(&world.project);
        let child = pair.slave.spawn_command(command).unwrap();
        let seen =
            Arc::new(Mutex::new((vt100::Parser::new(24.try_into().unwrap(), 80.try_into().unwrap(), 0), Vec::new())));
        let (mut reader, shared) = (pair.master.try_clone_reader().unwrap(), seen.clone());
        std::thread::spawn(move || {
            let (mut buffer, mut shown) = ([0; 8192], 0);
            while let Ok(length @ 1..) = reader.read(&mut buffer) {
                let mut seen = shared.lock().unwrap();
                let (parser, bytes) = &mut *seen;
                bytes.extend_from_slice(&buffer[..length]);
                // As a real terminal does, it shows a synchronized frame only once that is whole.
                let last = |mark: &[u8]| bytes[shown..].windows(mark.len()).rposition(|part| part == mark);
                let end = last(b"\x1b[?2026h")
                    .filter(|begun| last(b"\x1b[?2026l") < Some(*begun))
                    .map_or(bytes.len(), |begun| shown + begun);
                parser.process(&bytes[std::mem::replace(&mut shown, end)..end]);
            }
        });
        Self { keyboard: pair.master.take_writer().unwrap(), master: pair.master, child, seen }
    }

    pub fn screen(&self) -> String {
        self.seen.lock().unwrap().0.screen().contents()
    }

    /// For a benchmark, to which `see` would add its pauses.
    pub fn spin_until(&self, text: &str) {
        while !self.screen().contains(text) {
            std::thread::sleep(std::time::Duration::from_micros(100));
        }
    }

    pub fn pid(&self) -> i32 {
        self.child.process_id().unwrap() as i32
    }

    pub fn read<T>(&self, read: impl FnOnce(&vt100::Screen) -> T) -> T {
        read(self.seen.lock().unwrap().0.screen())
    }

    #[track_caller]
    pub fn see_no(&mut self, text: &str) -> &mut Self {
        eventually(|| {
            (!self.screen().contains(text)).then_some(()).ok_or(format!("no {text:?} on\n{}", self.screen()))
        });
        self
    }

    /// The column and row, from 1, at which `text` starts.
    #[track_caller]
    pub fn place_of(&mut self, text: &str) -> (usize, usize) {
        let screen = self.see(text).read(|screen| screen.rows(0, screen.size().1.into()).collect::<Vec<_>>());
        screen
            .iter()
            .zip(1..)
            .find_map(|(line, row)| Some((line[..line.find(text)?].chars().count() + 1, row)))
            .unwrap()
    }

    #[track_caller]
    pub fn click(&mut self, text: &str) -> &mut Self {
        let (column, row) = self.place_of(text);
        self.press(&format!("\x1b[<0;{column};{row}M\x1b[<0;{column};{row}m"))
    }

    /// Takes the demo's tour by pressing what its hint line names, and nothing else. `look` gets each hint first.
    pub fn take_tour(&mut self, mut look: impl FnMut(&mut Self, &str)) {
        let hint = |terminal: &Self| {
            terminal.read(|screen| {
                screen.rows(0, screen.size().1.into()).nth(usize::from(u16::from(screen.size().0)) - 2).unwrap()
            })
        };
        let selected = |terminal: &Self| {
            terminal.read(|screen| {
                let (rows, columns): (u16, u16) = (screen.size().0.into(), screen.size().1.into());
                let cell = |row, column| screen.cell(row, column).unwrap();
                (
                    (0..rows)
                        .find(|row| cell(*row, 1).contents() == "▸")
                        .map(|row| screen.contents_between(row, 4, row, 16)),
                    (columns / 3..columns).position(|column| cell(2, column).inverse() || cell(2, column).bold()),
                )
            })
        };
        loop {
            let line = eventually(|| {
                Some(hint(self)).filter(|line| line.contains(" press ") || line.contains(" type ")).ok_or(self.screen())
            });
            look(self, &line);
            let (before, key) = ((line.clone(), selected(self)), line.split_whitespace().last().unwrap());
            self.press(match key {
                "Tab" => "\t",
                "Shift-Tab" => "\x1b[Z",
                key => key,
            });
            if key == "q" {
                return;
            }
            let has_moved = || if key == "kill" { hint(self) != line } else { (hint(self), selected(self)) != before };
            eventually(|| has_moved().then_some(()).ok_or(self.screen()));
        }
    }

    /// Every byte that the terminal has been sent.
    pub fn received(&self) -> String {
        String::from_utf8_lossy(&self.seen.lock().unwrap().1).into_owned()
    }

    #[track_caller]
    pub fn see(&mut self, text: &str) -> &mut Self {
        eventually(|| {
            Some(self.screen()).filter(|screen| screen.contains(text)).ok_or(format!("{text:?} on\n{}", self.screen()))
        });
        self
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Moves down the list, from its top, until `task` is selected.
    #[track_caller]
    pub fn select(&mut self, task: &str) -> &mut Self {
        let selected = |screen: String| {
            screen
                .lines()
                .find(|line| line.contains('▸'))
                .and_then(|line| line.split_whitespace().nth(1).map(str::to_owned))
        };
        let first = self
            .screen()
            .lines()
            .nth(3)
            .and_then(|line| line.split(' ').find(|word| word.is_ascii() && !word.is_empty()).map(str::to_owned));
        self.press(&"k".repeat(20));
        let mut current =
            eventually(|| selected(self.screen()).filter(|now| Some(now) == first.as_ref()).ok_or(self.screen()));
        while current != task {
            self.press("j");
            current = eventually(|| selected(self.screen()).filter(|now| *now != current).ok_or(self.screen()));
        }
        self
    }

    pub fn resize(&mut self, columns: u16, rows: u16) -> &mut Self {
        self.seen.lock().unwrap().0.screen_mut().set_size(rows.try_into().unwrap(), columns.try_into().unwrap());
        self.master.resize(PtySize { rows, cols: columns, ..PtySize::default() }).unwrap();
        self
    }

    /// As when the window is closed: the whole foreground group gets SIGHUP.
    pub fn hang_up(&mut self) {
        let group = rustix::process::Pid::from_raw(self.child.process_id().unwrap() as i32).unwrap();
        rustix::process::kill_process_group(group, rustix::process::Signal::HUP).unwrap();
        self.exit_code();
    }

    #[track_caller]
    pub fn exit_code(&mut self) -> u32 {
        eventually(|| {
            self.child.try_wait().unwrap().map(|status| status.exit_code()).ok_or("the program to exit".into())
        })
    }

    #[track_caller]
    pub fn assert_restored(&self) {
        eventually(|| {
            let seen = self.seen.lock().unwrap();
            let screen = seen.0.screen();
            (!screen.alternate_screen() && !screen.hide_cursor() && !screen.bracketed_paste())
                .then_some(())
                .ok_or("a restored terminal".into())
        });
        assert!(format!("{:?}", self.master.get_termios().unwrap().local_flags).contains("ICANON"));
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if let (Ok(None), Some(pid)) = (self.child.try_wait(), self.child.process_id()) {
            super::signal(pid as i32, rustix::process::Signal::HUP);
            let _ = self.child.wait();
        }
    }
}
