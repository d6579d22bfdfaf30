//! The fuzz target for the messages between a runner and its worker.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::protocol::{Channel, FromSandbox, Json, SandboxCall, StartedSandbox, ToSandbox, WorkerRequest};
use crate::domain::event::Event;
use crate::domain::gate::{GateKind, GateRequest};
use crate::domain::path::RelPath;
use crate::fuzz::FuzzTarget;
use crate::os::message;

pub const WORKER_MESSAGES: FuzzTarget =
    FuzzTarget { name: "worker_messages", seeds: worker_messages_seeds, check: check_worker_messages };

fn worker_messages_seeds() -> Vec<Vec<u8>> {
    let request = GateRequest::new(GateKind::File, "a".to_owned(), "b".to_owned(), "c".to_owned());
    let messages = [
        FromSandbox::Events(Json(vec![Event::Note { text: "a".into() }, Event::Commit { message: "b".into() }])),
        FromSandbox::Output(Channel::Side(1), b"a".into()),
        FromSandbox::Init(None),
        FromSandbox::Ask(1, Json(Box::new(request))),
        FromSandbox::Ended { approved_paths: vec![("a".into(), RelPath::new("b"))] },
    ];
    messages.iter().map(|message| postcard::to_stdvec(message).unwrap()).collect()
}

/// A message is refused, or survives a round trip. What a worker reports can be shown.
fn check_worker_messages(input: &[u8], _: usize) {
    let framed = [&(input.len() as u32).to_le_bytes(), input].concat();
    match round_trip(&framed) {
        Some(FromSandbox::Events(Json(events))) => {
            for event in &events {
                event.describe();
            }
        }
        Some(FromSandbox::Ask(_, Json(request))) => assert!(!request.describe().is_empty()),
        _ => {}
    }
    round_trip::<Result<StartedSandbox, String>>(&framed);
    round_trip::<WorkerRequest>(&framed);
    round_trip::<ToSandbox>(&framed);
    round_trip::<SandboxCall>(&framed);
}

fn round_trip<T: Serialize + DeserializeOwned>(framed: &[u8]) -> Option<T> {
    let decoded: T = message::read(framed).ok()?;
    let mut again = Vec::new();
    message::write(&mut again, &decoded).unwrap();
    Some(message::read(&again[..]).unwrap())
}
