//! The slow reading behind a tab: a diff, a finished run's screen, the checks' output. It never holds up a key.

use std::collections::HashMap;
use std::sync::mpsc::Receiver;

use super::state::{Message, Post};
use super::wrap;
use crate::domain::change::{Digest, FileChange, Form, Version};
use crate::domain::run::{Phase, RunKey};
use crate::error::{Attempt, Result};
use crate::ipc::screen::Size;
use crate::ops::{self, Context};
use crate::store::blobs::Blobs;
use crate::terminal::emulator::Emulator;
use crate::terminal::recording::Playback;
use crate::workspace::diff;

const MOST_DIFF_LINES: usize = 200_000;
const MOST_OUTPUT_LINES: usize = 300;

#[derive(Debug, Clone, PartialEq)]
pub enum Wanted {
    LiveScreen {
        run: RunKey,
        size: Size,
        scroll: usize,
    },
    LastScreen {
        run: RunKey,
        size: Size,
        scroll: usize,
    },
    /// Read again when `phase` changes.
    Diff {
        run: RunKey,
        phase: Phase,
        width: usize,
    },
    Outputs(Vec<Digest>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    File,
    Hunk,
    Added,
    Removed,
    Same,
    Remark,
}

pub type DiffLine = (Mark, String);

pub fn serve(context: &Context, wishes: &Receiver<Wanted>, post: &Post) {
    let mut replayed: Option<(RunKey, Emulator)> = None;
    while let Ok(first) = wishes.recv() {
        let message = match wishes.try_iter().last().unwrap_or(first) {
            Wanted::LiveScreen { .. } => continue,
            Wanted::LastScreen { run, size, scroll } => {
                replayed.take_if(|(earlier, _)| *earlier != run);
                let (_, screen) =
                    replayed.get_or_insert_with(|| (run, Playback::of(context.places.recording(run)).last_screen()));
                screen.resize(size);
                Message::Frame(run, screen.frame(scroll))
            }
            Wanted::Diff { run, width, .. } => {
                let failed = |error: crate::error::Error| {
                    wrap::words(&error.one_line(), width).into_iter().map(|line| (Mark::Remark, line)).collect()
                };
                Message::Diff(run, diff_lines(context, run, width).unwrap_or_else(failed))
            }
            Wanted::Outputs(outputs) => {
                Message::Outputs(outputs.into_iter().map(|it| (it, last_lines(context, it))).collect::<HashMap<_, _>>())
            }
        };
        if post.send(message).is_err() {
            return;
        }
    }
}

fn last_lines(context: &Context, output: Digest) -> Vec<String> {
    let output = context.check_output(output);
    let skipped = output.lines().count().saturating_sub(MOST_OUTPUT_LINES);
    let notice = (skipped > 0).then(|| format!("[{skipped} earlier lines: checkrein show --json]"));
    let kept = output.lines().skip(skipped).map(|line| crate::domain::text::shorten(&line.replace('\t', "    "), 1000));
    notice.into_iter().chain(kept).collect()
}

fn diff_lines(context: &Context, run: RunKey, width: usize) -> Result<Vec<DiffLine>> {
    let run = context.store.run(run)?;
    let diff = ops::diff::diff(context, &context.store.task(run.task)?, &run)?;
    let mut lines = Vec::new();
    for file in &diff.change.files {
        add_file(&mut lines, file, &diff.blobs, width).cannot(format_args!("read the change to {}", file.path))?;
        if lines.len() > MOST_DIFF_LINES {
            lines.truncate(MOST_DIFF_LINES);
            lines.push((Mark::Remark, "There is more: read it with `checkrein diff`.".into()));
            break;
        }
    }
    Ok(lines)
}

fn add_file(lines: &mut Vec<DiffLine>, file: &FileChange, blobs: &Blobs, width: usize) -> std::io::Result<()> {
    let mut add = |mark, sign: &str, text: &str| {
        for (index, part) in wrap::exactly(text, width.saturating_sub(sign.len()).max(1)).into_iter().enumerate() {
            lines.push((mark, format!("{}{part}", if index == 0 || sign.is_empty() { sign } else { "↪" })));
        }
    };
    add(Mark::File, "", &format!("{} ({})", file.path, file.status()));
    let form = |version: Option<Version>| match version?.form {
        Form::Link => Some("a link".to_owned()),
        Form::File { mode } => Some(format!("mode {mode:o}")),
    };
    match (form(file.old), form(file.new)) {
        (Some(old), Some(new)) if old != new => add(Mark::Remark, "", &format!("{old} → {new}")),
        (_, Some(new)) if new == "a link" || (file.old.is_none() && new != "mode 644") => add(Mark::Remark, "", &new),
        _ => {}
    }
    let (old, new) = diff::contents(file, blobs)?;
    if !(diff::is_text(&old) && diff::is_text(&new)) {
        add(Mark::Remark, "", &format!("binary or very large: {} → {} bytes", old.len(), new.len()));
    } else {
        // A carriage return is worth showing only where the line ends have changed.
        let is_crlf = |text: &[u8]| text.windows(2).any(|pair| pair == b"\r\n");
        let hides_returns = file.old.is_none() || file.new.is_none() || is_crlf(&old) == is_crlf(&new);
        for hunk in diff::hunks(&old, &new) {
            add(Mark::Hunk, "", &hunk.heading);
            for (sign, line) in hunk.lines {
                let text = String::from_utf8_lossy(line);
                let shown = text.strip_suffix("\r\n").filter(|_| hides_returns).or(text.strip_suffix('\n'));
                let (mark, sign) = match sign {
                    b'+' => (Mark::Added, "+"),
                    b'-' => (Mark::Removed, "-"),
                    _ => (Mark::Same, " "),
                };
                add(mark, sign, &shown.unwrap_or(&text).replace('\t', "    "));
                if shown.is_none() {
                    add(Mark::Remark, "", "no newline at the end");
                }
            }
        }
    }
    add(Mark::Same, "", "");
    Ok(())
}
