//! Passing a reply on as it comes, and reading it on the way.

use std::io;

use futures_util::Stream;
use http_body_util::BodyExt;
use hyper::body::{Bytes, Incoming};
use serde_json::Value;

use super::LARGEST_BODY;
use super::client::SILENCE;
use super::ledger::Call;
use super::reply::Reply;
use super::request::each;

pub struct Reader {
    pub call: Call,
    pub is_events: bool,
    /// The chunk with the tokens was asked for by the gateway, and the agent may not expect it.
    pub hides_usage: bool,
    /// What has come and has not been read yet.
    pub unread: Vec<u8>,
}

pub fn relay(body: Incoming, reader: Reader) -> impl Stream<Item = io::Result<Bytes>> {
    futures_util::stream::unfold(Some((body, reader)), |state| async {
        let (mut body, mut reader) = state?;
        Some(match tokio::time::timeout(SILENCE, body.frame()).await {
            Ok(Some(Ok(frame))) => (Ok(reader.feed(frame.into_data().unwrap_or_default())), Some((body, reader))),
            Ok(Some(Err(error))) => (Err(io::Error::other(error)), None),
            Err(elapsed) => (Err(elapsed.into()), None),
            Ok(None) => (Ok(reader.end()), None),
        })
    })
}

impl Reader {
    /// Gives what to pass on.
    fn feed(&mut self, chunk: Bytes) -> Bytes {
        let mut searched = self.unread.len().saturating_sub(3);
        if self.unread.len() < LARGEST_BODY {
            self.unread.extend_from_slice(&chunk);
        }
        let mut shown = Vec::new();
        while let Some(end) = end_of_event(&self.unread, searched).filter(|_| self.is_events) {
            let event: Vec<u8> = self.unread.drain(..end).collect();
            if read_event(&event, &mut self.call.reply) {
                shown.extend(event);
            }
            searched = 0;
        }
        // An agent may hang up, and make its next call, as soon as it has the last event.
        if self.call.reply.is_over {
            self.call.settle();
        }
        if self.is_events && self.hides_usage { shown.into() } else { chunk }
    }

    fn end(mut self) -> Bytes {
        let reply = &mut self.call.reply;
        let is_shown = self.is_events && read_event(&self.unread, reply);
        match serde_json::from_slice(&self.unread) {
            Ok(Value::Array(events)) => events.iter().for_each(|event| reply.take(event)),
            Ok(whole) => reply.take(&whole),
            Err(_) => {}
        }
        reply.is_over = true;
        if is_shown && self.hides_usage { self.unread.into() } else { Bytes::new() }
    }
}

/// Where the first blank line at or after `from` ends.
fn end_of_event(bytes: &[u8], from: usize) -> Option<usize> {
    (from..bytes.len()).find_map(|at| match bytes[at..] {
        [b'\n', b'\n', ..] => Some(at + 2),
        [b'\n', b'\r', b'\n', ..] => Some(at + 3),
        _ => None,
    })
}

/// False for a Chat chunk that holds the tokens and nothing else.
fn read_event(event: &[u8], reply: &mut Reply) -> bool {
    let data: String = String::from_utf8_lossy(event).lines().filter_map(|line| line.strip_prefix("data:")).collect();
    reply.is_over |= data.trim() == "[DONE]";
    let event: Value = serde_json::from_str(&data).unwrap_or_default();
    reply.take(&event);
    !(event["usage"].is_object() && each(&event["choices"]).is_empty())
}
