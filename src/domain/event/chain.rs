//! The hash chain over a run's events. It is over their text as first written, so no later format can break it.

use crate::domain::change::Digest;

const HASH_KEY: &str = ",\"hash\":\"";

/// How far a chain has come. Before its first event, `hash` is the run's id.
#[derive(Debug, Clone, PartialEq)]
pub struct ChainHead {
    pub events: i64,
    pub hash: String,
}

/// An event as the store keeps it.
pub struct ChainLink {
    pub seq: i64,
    pub at: String,
    /// A JSON object.
    pub body: String,
    pub hash: String,
}

impl ChainLink {
    /// One line of JSON.
    pub fn line(&self) -> String {
        format!("{}{HASH_KEY}{}\"}}", self.opening(), self.hash)
    }

    /// All of the line before its hash.
    fn opening(&self) -> String {
        let fields = self.body.strip_prefix('{').and_then(|body| body.strip_suffix('}')).unwrap_or("?");
        format!("{{\"seq\":{},\"at\":\"{}\",{fields}", self.seq, self.at)
    }
}

impl ChainHead {
    pub fn of(run: &str) -> Self {
        Self { events: 0, hash: run.into() }
    }

    pub fn append(&mut self, at: String, body: String) -> ChainLink {
        let link = ChainLink { seq: self.events + 1, at, body, hash: String::new() };
        self.advance(&link.opening());
        ChainLink { hash: self.hash.clone(), ..link }
    }

    /// Takes in the next line. An error says what is wrong with it.
    pub fn follow(&mut self, line: &str) -> Result<(), String> {
        let next = self.events + 1;
        let (opening, hash) =
            line.strip_suffix("\"}").and_then(|line| line.rsplit_once(HASH_KEY)).unwrap_or((line, ""));
        self.advance(opening);
        match self.hash == hash {
            true => Ok(()),
            false if opening.starts_with(&format!("{{\"seq\":{next},")) => {
                Err(format!("event {next} has been altered"))
            }
            false => Err(format!("event {next} is missing, or out of its place")),
        }
    }

    /// Once every line has been followed.
    pub fn meet(&self, recorded: &Self) -> Result<(), String> {
        match self == recorded {
            true => Ok(()),
            false if self.events < recorded.events => {
                Err(format!("the events stop at {} of {}: the end is cut off", self.events, recorded.events))
            }
            false => Err("the events do not end as they were recorded to".into()),
        }
    }

    fn advance(&mut self, opening: &str) {
        *self =
            Self { events: self.events + 1, hash: Digest::of([&self.hash, opening].concat().as_bytes()).to_string() };
    }
}
