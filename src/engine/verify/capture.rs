//! A check's output: its start and its end, however much of it there is.

use std::collections::VecDeque;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc::{Receiver, channel};

use crate::os::thread;
use rustix::event::{PollFd, PollFlags, poll};

pub const HEAD: usize = 256 * 1024;
pub const TAIL: usize = 768 * 1024;

pub struct Capture {
    input: PipeWriter,
    /// Closed to say that the check has ended. Something that it left running may hold `input` open.
    running: PipeWriter,
    output: Receiver<Vec<u8>>,
}

impl Capture {
    pub fn start() -> io::Result<Self> {
        let ((mut pipe, input), (ended, running)) = (io::pipe()?, io::pipe()?);
        let (deliver, output) = channel();
        thread::spawn("capture", move || {
            let _ = deliver.send(read(&mut pipe, &ended));
            io::copy(&mut pipe, &mut io::sink())
        })?;
        Ok(Self { input, running, output })
    }

    pub fn input(&self) -> BorrowedFd<'_> {
        self.input.as_fd()
    }

    pub fn finish(self) -> Vec<u8> {
        drop((self.input, self.running));
        self.output.recv().unwrap_or_else(|_| b"[checkrein has lost this output]\n".to_vec())
    }
}

fn read(pipe: &mut PipeReader, ended: &PipeReader) -> Vec<u8> {
    let (mut head, mut tail, mut dropped) = (Vec::new(), VecDeque::<u8>::new(), 0);
    follow(pipe, ended, |bytes| {
        let (early, late) = bytes.split_at(bytes.len().min(HEAD - head.len()));
        head.extend_from_slice(early);
        tail.extend(late);
        dropped += tail.drain(..tail.len().saturating_sub(TAIL)).len();
        true
    });
    head.extend(gap(dropped));
    head.extend(tail);
    head
}

/// What stands between the head and the tail.
pub fn gap(dropped: usize) -> Vec<u8> {
    if dropped > 0 { format!("\n[checkrein: {dropped} bytes left out]\n").into() } else { Vec::new() }
}

/// Gives `take` what comes through `pipe`, until it says no more or the other end of `ended` is closed.
pub fn follow(pipe: &mut PipeReader, ended: &PipeReader, mut take: impl FnMut(&[u8]) -> bool) {
    // As large as a pipe can be made, so one read after the end takes all that the command wrote.
    let mut buffer = vec![0; 1 << 20];
    loop {
        let mut ready = [PollFd::new(ended, PollFlags::IN), PollFd::new(pipe, PollFlags::IN)];
        let _ = rustix::io::retry_on_intr(|| poll(&mut ready, None));
        let [is_last, readable] = ready.map(|it| !it.revents().is_empty());
        // Reading a pipe that is ready fails only if it has been closed.
        let length = if readable { pipe.read(&mut buffer).unwrap_or(0) } else { 0 };
        if length == 0 || !take(&buffer[..length]) || is_last {
            break;
        }
    }
}
