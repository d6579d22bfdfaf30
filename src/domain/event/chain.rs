//! The hash chain over a run's events. It hashes their text as it was first written, so no later format can break it.

use crate::domain::change::Digest;

/// The text that starts the last field of an event's line.
const HASH_KEY: &str = ",\"hash\":\"";

/// The end of a chain: the number of events so far, and the last hash. Before the first event, `hash` is the run's id.
#[derive(Debug, Clone, PartialEq)]
pub struct ChainHead {
    pub events: i64,
    pub hash: String,
}

/// An event as the store keeps it.
pub struct ChainLink {
    pub seq: i64,
    pub at: String,
    /// The event's own fields, as a JSON object.
    pub body: String,
    pub hash: String,
}

impl ChainLink {
    /// Returns the event as one line of JSON, which ends with its hash.
    pub fn line(&self) -> String {
        format!("{}{HASH_KEY}{}\"}}", self.hashed_text(), self.hash)
    }

    /// Returns the part of the line that is hashed, which is everything before the hash itself.
    fn hashed_text(&self) -> String {
        let fields = self.body.strip_prefix('{').and_then(|body| body.strip_suffix('}')).unwrap_or("?");
        format!("{{\"seq\":{},\"at\":\"{}\",{fields}", self.seq, self.at)
    }
}

impl ChainHead {
    /// Returns the head of an empty chain for the run with the id `run`.
    pub fn start(run: &str) -> Self {
        Self { events: 0, hash: run.into() }
    }

    /// Adds an event to the chain, and returns it with its number and hash.
    pub fn append(&mut self, at: String, body: String) -> ChainLink {
        let link = ChainLink { seq: self.events + 1, at, body, hash: String::new() };
        self.advance(&link.hashed_text());
        ChainLink { hash: self.hash.clone(), ..link }
    }

    /// Checks the next line of a chain and advances past it. The error says what is wrong with the line.
    pub fn verify_line(&mut self, line: &str) -> Result<(), String> {
        let next = self.events + 1;
        let (hashed_text, hash) =
            line.strip_suffix("\"}").and_then(|line| line.rsplit_once(HASH_KEY)).unwrap_or((line, ""));
        self.advance(hashed_text);
        if self.hash == hash {
            Ok(())
        } else if hashed_text.starts_with(&format!("{{\"seq\":{next},")) {
            Err(format!("event {next} has been altered"))
        } else {
            Err(format!("event {next} is missing, or out of its place"))
        }
    }

    /// Checks that the chain ends at the head that was `recorded`. Call this after every line has been verified.
    pub fn verify_end(&self, recorded: &Self) -> Result<(), String> {
        if self == recorded {
            Ok(())
        } else if self.events < recorded.events {
            Err(format!("the events stop at {} of {}: the end is cut off", self.events, recorded.events))
        } else {
            Err("the last event is not the one that was recorded as the last".into())
        }
    }

    fn advance(&mut self, hashed_text: &str) {
        self.events += 1;
        self.hash = Digest::of([&self.hash, hashed_text].concat().as_bytes()).to_string();
    }
}
