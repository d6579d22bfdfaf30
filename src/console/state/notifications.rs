//! Decides when the console rings the bell, and when it asks the terminal for a desktop notification.

use std::collections::HashSet;

use jiff::Timestamp;

use super::modes::ConsoleMode;
use super::{ConsoleState, Effect};
use crate::console::board::TaskBoard;
use crate::domain::notification::{Notification, NotifyEvent};
use crate::engine::notifications_of;

/// The notifications that the last board had.
#[derive(Default)]
pub struct SeenNotifications {
    identities: HashSet<String>,
    /// When the first board arrived.
    since: Option<Timestamp>,
}

impl ConsoleState {
    /// Returns the effect that draws attention to whatever is new on `board`, and updates the window's title.
    pub fn call_attention(&mut self, board: &TaskBoard) -> Option<Effect> {
        let is_first = self.notifications.since.is_none();
        let since = *self.notifications.since.get_or_insert_with(Timestamp::now);
        let typed_into = self.selected.filter(|_| matches!(self.mode, ConsoleMode::Typing(_)));
        let seen = std::mem::take(&mut self.notifications.identities);
        let of_tasks = board.tasks.iter().flat_map(|status| {
            notifications_of(status, since).into_iter().map(|notification| (Some(status.task.key), notification))
        });
        let mut new = Vec::new();
        for (task, notification) in
            of_tasks.chain(board.alarms.iter().map(|alarm| (None, Notification::from(alarm.clone()))))
        {
            self.notifications.identities.insert(notification.identity.clone());
            let is_in_view = task.is_some() && task == typed_into && notification.event != NotifyEvent::Gate;
            if !seen.contains(&notification.identity) && !is_in_view {
                new.push(notification);
            }
        }
        let settings = &self.ui_config.notify;
        let ring = new.iter().any(|notification| settings.bell.contains(&notification.event));
        // A user who has just opened the console is looking at it.
        new.retain(|notification| !is_first && settings.desktop.contains(&notification.event));
        let desktop = new.first().map(|first| match new.len() - 1 {
            0 => first.message.clone(),
            more => format!("{} (and {more} more)", first.message),
        });
        let count = board.attention_count();
        let has_changed = ring || desktop.is_some() || is_first || count != self.board.attention_count();
        has_changed.then_some(Effect::Attention { count, ring, desktop })
    }
}
