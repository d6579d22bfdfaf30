//! The callers in a sandbox on a worker that wait for the user. Their gates are on the runner's machine.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::Sender;

use tokio::sync::oneshot;

use super::outbox::Outbox;
use crate::domain::gate::{AnswerScope, GateAnswer, GateRequest};
use crate::domain::role::Decision;
use crate::engine::approvals::asker::Asker;
use crate::engine::approvals::grants::{GrantsUpdate, SharedGrants};
use crate::engine::evidence::event_writer::EventWriter;
use crate::engine::runner::filter::BlockedCall;
use crate::engine::runner::job::JobMessage;
use crate::engine::workers::protocol::{FromSandbox, Json};
use crate::os::thread::lock;

pub struct WaitingCallers {
    outbox: Outbox,
    grants: SharedGrants,
    sender: Sender<JobMessage>,
    askers: Mutex<HashMap<u32, Asker>>,
    next_number: AtomicU32,
}

impl WaitingCallers {
    pub fn new(outbox: Outbox, grants: SharedGrants, sender: Sender<JobMessage>) -> Self {
        Self { outbox, grants, sender, askers: Mutex::default(), next_number: AtomicU32::new(0) }
    }

    pub fn hold_syscall(&self, held: Box<BlockedCall>, event_writer: &EventWriter) {
        let filter = held.filter.clone();
        if filter.is_decided_by_newer_answer(&held) {
            return filter.judge(held.call);
        }
        if let Some(earlier) = lock(&self.askers).values_mut().find_map(|asker| asker.call_repeated_by(&held)) {
            *earlier = held;
            return;
        }
        filter.record(&held, Decision::Ask, held.request.rule.clone());
        // The evidence has the call before its gate. Writing events to the outbox cannot fail.
        let _ = event_writer.flush();
        self.add(held.request.clone(), Asker::watch(held, &self.sender));
    }

    pub fn ask(&self, request: GateRequest, reply: oneshot::Sender<GateAnswer>) {
        self.add(request, Asker::Channel(reply));
    }

    fn add(&self, request: GateRequest, asker: Asker) {
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        lock(&self.askers).insert(number, asker);
        self.outbox.send(&FromSandbox::Ask(number, Json(Box::new(request))));
    }

    pub fn answer(&self, number: u32, answer: GateAnswer, update: GrantsUpdate) {
        self.grants.lock().apply_update(update);
        let asker = lock(&self.askers).remove(&number);
        match asker {
            Some(Asker::Syscall(held, _)) => {
                let is_used = held.filter.apply_answer(&held, &answer);
                if !is_used && answer.scope == AnswerScope::Once {
                    self.grants.lock().add_unused_approval(held.request, answer);
                }
            }
            // Sending fails only if the caller has stopped waiting.
            Some(Asker::Channel(reply)) => drop(reply.send(answer)),
            None => {}
        }
    }

    pub fn withdraw_those_gone(&self) {
        let gone: Vec<_> =
            lock(&self.askers).extract_if(|_, asker| asker.has_gone()).map(|(number, _)| number).collect();
        for number in gone {
            self.outbox.send(&FromSandbox::Withdraw(number));
        }
    }
}
