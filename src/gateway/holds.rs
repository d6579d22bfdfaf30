//! Keeping the model from going on while the developer is being asked, and telling it afterwards what was decided.

use std::sync::{Arc, Mutex};

use tokio::sync::watch;

use super::lock;

#[derive(Clone, Default)]
pub struct Holds(Arc<Shared>);

#[derive(Default)]
struct Shared {
    count: watch::Sender<usize>,
    notices: Mutex<Vec<Notice>>,
}

/// No model call starts while one of these lives.
pub struct Hold(Holds);

pub enum Notice {
    /// Told unless the request has it already.
    Denied(String),
    /// Told if the agent had gone on without the command's result.
    Approved(String),
}

impl Holds {
    pub fn hold(&self) -> Hold {
        self.0.count.send_modify(|count| *count += 1);
        Hold(self.clone())
    }

    pub fn tell(&self, notice: Notice) {
        let mut notices = lock(&self.0.notices);
        if notices.len() < 32 {
            notices.push(notice);
        }
    }

    /// Says whether it had to wait.
    pub(super) async fn until_free(&self) -> bool {
        let mut count = self.0.count.subscribe();
        let is_held = *count.borrow() > 0;
        let _ = count.wait_for(|count| *count == 0).await;
        is_held
    }

    pub(super) fn take_notices(&self) -> Vec<Notice> {
        std::mem::take(&mut lock(&self.0.notices))
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.0.count.send_modify(|count| *count -= 1);
    }
}
