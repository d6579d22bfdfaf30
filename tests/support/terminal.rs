//! The user's terminal in a test: a real PTY, whose output is read by an emulator other than checkrein's own.

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

use super::{World, ensure, eventually};

/// The Escape key in the kitty keyboard protocol. A bare ESC byte followed by another key would be read as Alt.
pub const ESCAPE: &str = "\x1b[27u";
/// Ctrl-], which makes the console stop sending keys to a task.
pub const LEAVE_TYPING: &str = "\x1d";

/// A program that runs on a terminal of 80 columns and 24 rows. Most methods return `self`, so that calls can be
/// chained.
pub struct Terminal {
    master: Box<dyn MasterPty + Send>,
    keyboard: Box<dyn Write + Send>,
    child: Box<dyn Child + Send + Sync>,
    output: Arc<Mutex<TerminalOutput>>,
}

/// What the program has written, both as an emulated screen and as raw bytes.
struct TerminalOutput {
    parser: vt100::Parser,
    bytes: Vec<u8>,
}

impl Terminal {
    /// Starts checkrein with `arguments`. With no arguments, that opens the console.
    pub fn checkrein(world: &World, arguments: &[&str]) -> Self {
        Self::start(world, &[&[world.program.to_str().unwrap()], arguments].concat())
    }

    /// Starts a program in the project, with the user's environment.
    pub fn start(world: &World, argv: &[&str]) -> Self {
        let pair = native_pty_system().openpty(PtySize { rows: 24, cols: 80, ..PtySize::default() }).unwrap();
        let mut command = CommandBuilder::from_argv(argv.iter().map(Into::into).collect());
        command.env_clear();
        for (name, value) in world.environment() {
            command.env(name, value);
        }
        command.cwd(&world.project);
        let child = pair.slave.spawn_command(command).unwrap();
        let parser = vt100::Parser::new(24.try_into().unwrap(), 80.try_into().unwrap(), 0);
        let output = Arc::new(Mutex::new(TerminalOutput { parser, bytes: Vec::new() }));
        let mut reader = pair.master.try_clone_reader().unwrap();
        let shared = output.clone();
        std::thread::spawn(move || {
            let mut buffer = [0; 8192];
            let mut shown = 0;
            while let Ok(length @ 1..) = reader.read(&mut buffer) {
                let mut output = shared.lock().unwrap();
                let TerminalOutput { parser, bytes } = &mut *output;
                bytes.extend_from_slice(&buffer[..length]);
                // Like a real terminal, the emulator shows a synchronized frame only once the frame's end mark has
                // arrived.
                let last = |mark: &[u8]| bytes[shown..].windows(mark.len()).rposition(|part| part == mark);
                let end = last(b"\x1b[?2026h")
                    .filter(|begun| last(b"\x1b[?2026l") < Some(*begun))
                    .map_or(bytes.len(), |begun| shown + begun);
                parser.process(&bytes[shown..end]);
                shown = end;
            }
        });
        Self { keyboard: pair.master.take_writer().unwrap(), master: pair.master, child, output }
    }

    /// Returns the text on the screen.
    pub fn screen(&self) -> String {
        self.output.lock().unwrap().parser.screen().contents()
    }

    /// Waits until the screen shows `text`, with no timeout. Benchmarks use this, because [`Terminal::see`] polls too
    /// slowly.
    pub fn spin_until(&self, text: &str) {
        while !self.screen().contains(text) {
            std::thread::sleep(std::time::Duration::from_micros(100));
        }
    }

    /// Returns the program's pid.
    pub fn pid(&self) -> i32 {
        self.child.process_id().unwrap() as i32
    }

    /// Calls `read` with the emulated screen, for a test that needs colours or the cursor.
    pub fn read<T>(&self, read: impl FnOnce(&vt100::Screen) -> T) -> T {
        read(self.output.lock().unwrap().parser.screen())
    }

    /// Waits until the screen does not show `text`.
    #[track_caller]
    pub fn see_gone(&mut self, text: &str) -> &mut Self {
        eventually(|| ensure(!self.screen().contains(text), format!("no {text:?} on\n{}", self.screen())));
        self
    }

    /// Waits until the screen shows `text`, and returns the column and row at which it starts. Both count from 1.
    #[track_caller]
    pub fn position_of(&mut self, text: &str) -> (usize, usize) {
        let screen = self.see(text).read(|screen| screen.rows(0, screen.size().1.into()).collect::<Vec<_>>());
        screen
            .iter()
            .zip(1..)
            .find_map(|(line, row)| Some((line[..line.find(text)?].chars().count() + 1, row)))
            .unwrap()
    }

    /// Clicks the left mouse button on the first character of `text`.
    #[track_caller]
    pub fn click(&mut self, text: &str) -> &mut Self {
        let (column, row) = self.position_of(text);
        self.press(&format!("\x1b[<0;{column};{row}M\x1b[<0;{column};{row}m"))
    }

    /// Follows the demo's tour by pressing only the keys that its hint line names. `on_hint` is called before each
    /// press.
    pub fn follow_tour(&mut self, mut on_hint: impl FnMut(&mut Self, &str)) {
        let hint = |terminal: &Self| {
            terminal.read(|screen| {
                screen.rows(0, screen.size().1.into()).nth(usize::from(u16::from(screen.size().0)) - 2).unwrap()
            })
        };
        // The selection is the marked task in the list, and the column of the highlighted tab.
        let selected = |terminal: &Self| {
            terminal.read(|screen| {
                let rows = u16::from(screen.size().0);
                let columns = u16::from(screen.size().1);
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
                let line = hint(self);
                if line.contains(" press ") || line.contains(" type ") { Ok(line) } else { Err(self.screen()) }
            });
            on_hint(self, &line);
            let before = (line.clone(), selected(self));
            let key = line.split_whitespace().last().unwrap();
            self.press(match key {
                "Tab" => "\t",
                "Shift-Tab" => "\x1b[Z",
                key => key,
            });
            if key == "q" {
                return;
            }
            let has_moved = || if key == "kill" { hint(self) != line } else { (hint(self), selected(self)) != before };
            eventually(|| ensure(has_moved(), self.screen()));
        }
    }

    /// Returns everything that the program has written, including escape sequences.
    pub fn received(&self) -> String {
        String::from_utf8_lossy(&self.output.lock().unwrap().bytes).into_owned()
    }

    /// Waits until the screen shows `text`.
    #[track_caller]
    pub fn see(&mut self, text: &str) -> &mut Self {
        eventually(|| {
            let screen = self.screen();
            if screen.contains(text) { Ok(()) } else { Err(format!("{text:?} on\n{screen}")) }
        });
        self
    }

    /// Types `keys`, which may contain escape sequences.
    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Moves to the top of the console's task list, and then down until `task` is selected.
    #[track_caller]
    pub fn select(&mut self, task: &str) -> &mut Self {
        let selected = |screen: String| {
            screen
                .lines()
                .find(|line| line.contains('▸'))
                .and_then(|line| line.split_whitespace().nth(1).map(str::to_owned))
        };
        // The first task is on the fourth line, and its id is the first word after its symbols.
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

    /// Resizes both the PTY and the emulated screen.
    pub fn resize(&mut self, columns: u16, rows: u16) -> &mut Self {
        self.output.lock().unwrap().parser.screen_mut().set_size(rows.try_into().unwrap(), columns.try_into().unwrap());
        self.master.resize(PtySize { rows, cols: columns, ..PtySize::default() }).unwrap();
        self
    }

    /// Sends SIGHUP to the program's process group, as closing the window would, and waits for the program to exit.
    pub fn hang_up(&mut self) {
        let group = rustix::process::Pid::from_raw(self.child.process_id().unwrap() as i32).unwrap();
        rustix::process::kill_process_group(group, rustix::process::Signal::HUP).unwrap();
        self.exit_code();
    }

    /// Waits for the program to exit, and returns its exit code.
    #[track_caller]
    pub fn exit_code(&mut self) -> u32 {
        eventually(|| {
            self.child.try_wait().unwrap().map(|status| status.exit_code()).ok_or("the program to exit".into())
        })
    }

    /// Asserts that the program has put the terminal back in its normal mode.
    #[track_caller]
    pub fn assert_restored(&self) {
        eventually(|| {
            let output = self.output.lock().unwrap();
            let screen = output.parser.screen();
            ensure(
                !screen.alternate_screen() && !screen.hide_cursor() && !screen.bracketed_paste(),
                "a restored terminal",
            )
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
