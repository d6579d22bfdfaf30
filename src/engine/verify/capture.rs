//! Captures a command's output. Only the start and the end of a long output are kept.

use std::collections::VecDeque;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc::{Receiver, channel};

use rustix::event::{PollFd, PollFlags, poll};

use crate::os::thread;
use crate::test_runners::output::OutputParser;

/// How many bytes are kept from the start, and from the end.
pub const HEAD_BYTES: usize = 256 * 1024;
pub const TAIL_BYTES: usize = 768 * 1024;

/// A pipe for a command to write to, which a thread reads.
pub struct OutputCapture {
    input: PipeWriter,
    /// Closing this pipe tells the thread that the command has ended. A process that it left running may keep `input`
    /// open.
    running: PipeWriter,
    output: Receiver<(Vec<u8>, Option<OutputParser>)>,
}

impl OutputCapture {
    pub fn start() -> io::Result<Self> {
        Self::spawn(None)
    }

    /// Starts a capture that also passes all of the output to `parser`.
    pub fn start_with(parser: OutputParser) -> io::Result<Self> {
        Self::spawn(Some(parser))
    }

    fn spawn(mut parser: Option<OutputParser>) -> io::Result<Self> {
        let (mut pipe, input) = io::pipe()?;
        let (ended, running) = io::pipe()?;
        let (sender, output) = channel();
        thread::spawn("capture", move || {
            let output = read_head_and_tail(&mut pipe, &ended, parser.as_mut());
            let _ = sender.send((output, parser));
            io::copy(&mut pipe, &mut io::sink())
        })?;
        Ok(Self { input, running, output })
    }

    /// Returns the descriptor to give to the command as its output.
    pub fn input(&self) -> BorrowedFd<'_> {
        self.input.as_fd()
    }

    /// Returns the captured output. Call this once the command has ended.
    pub fn finish(self) -> Vec<u8> {
        self.finish_with_parser().0
    }

    /// Like [`Self::finish`], but also returns the parser.
    pub fn finish_with_parser(self) -> (Vec<u8>, Option<OutputParser>) {
        drop((self.input, self.running));
        self.output.recv().unwrap_or_else(|_| (b"[checkrein has lost this output]\n".to_vec(), None))
    }
}

fn read_head_and_tail(pipe: &mut PipeReader, ended: &PipeReader, mut parser: Option<&mut OutputParser>) -> Vec<u8> {
    let mut head = Vec::new();
    let mut tail = VecDeque::<u8>::new();
    let mut dropped = 0;
    follow(pipe, ended, |bytes| {
        if let Some(parser) = &mut parser {
            parser.feed(bytes);
        }
        let (early, late) = bytes.split_at(bytes.len().min(HEAD_BYTES - head.len()));
        head.extend_from_slice(early);
        tail.extend(late);
        dropped += tail.drain(..tail.len().saturating_sub(TAIL_BYTES)).len();
        true
    });
    head.extend(omission_marker(dropped));
    head.extend(tail);
    head
}

/// Returns the line that marks where `dropped` bytes were left out, or nothing if none were.
pub fn omission_marker(dropped: usize) -> Vec<u8> {
    if dropped > 0 { format!("\n[checkrein: {dropped} bytes left out]\n").into() } else { Vec::new() }
}

/// Passes what arrives on `pipe` to `on_output`, until that returns false or the other end of `ended` is closed.
pub fn follow(pipe: &mut PipeReader, ended: &PipeReader, mut on_output: impl FnMut(&[u8]) -> bool) {
    // The buffer is as large as a pipe can be made, so one read after the end gets everything that the command wrote.
    let mut buffer = vec![0; 1 << 20];
    loop {
        let mut ready = [PollFd::new(ended, PollFlags::IN), PollFd::new(pipe, PollFlags::IN)];
        let _ = rustix::io::retry_on_intr(|| poll(&mut ready, None));
        let [is_last, readable] = ready.map(|descriptor| !descriptor.revents().is_empty());
        // Reading a pipe that is ready fails only if it has been closed.
        let length = if readable { pipe.read(&mut buffer).unwrap_or(0) } else { 0 };
        if length == 0 || !on_output(&buffer[..length]) || is_last {
            break;
        }
    }
}
