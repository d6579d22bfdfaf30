//! What the developer has asked for, carried out away from the keys.

use std::sync::mpsc::Receiver;

use super::state::{Message, Post};
use crate::domain::action::ActId;
use crate::domain::gate::{Answer, GateId};
use crate::error::Result;
use crate::ops::target::Target;
use crate::ops::{self, Context};

pub enum Order {
    Answer(GateId, Answer),
    Apply { target: Target, force: bool },
    Discard(Target),
    Undo(Target),
    Retry(Target, ops::retry::Wish),
    Resolve(ActId, bool),
    Kill(Target),
    SetPaused(Target, bool),
    ResumeAll,
}

/// Returns once the console has gone and its last order is done.
pub fn serve(context: &Context, orders: &Receiver<Order>, post: &Post) {
    for order in orders {
        let _ = post.send(Message::Outcome(carry_out(context, order)));
    }
}

/// Gives what to tell the developer, where the screen will not show it anyway.
fn carry_out(context: &Context, order: Order) -> Result<Option<String>> {
    match order {
        Order::Answer(gate, answer) => {
            return Ok(Some(ops::answer::answer(context, gate, answer.clone())?.request.answered_in_words(&answer)));
        }
        Order::Apply { target, force } => ops::apply::request(context, &target, force, Default::default()).map(drop),
        Order::Undo(target) => ops::apply::undo(context, &target).map(drop),
        Order::Discard(target) => ops::discard::discard(context, &target),
        Order::Retry(target, wish) => return ops::retry::retry(context, &target, wish, &|_| false),
        Order::Resolve(act, happened) => {
            return Ok(Some(ops::resolve::resolve(context, &act.to_string(), happened)?.in_words()));
        }
        Order::Kill(target) => ops::kill::kill(context, &target),
        Order::SetPaused(target, paused) => ops::pause::set_paused(&context.places, &target, paused),
        Order::ResumeAll => ops::pause::resume_all(&context.places),
    }
    .map(|()| None)
}
