//! Tests running sandboxes on a worker. The suite of real tools has the tests with a real sshd.

mod cuts;
mod files;
mod live;
mod queue;
mod tasks;

const ON: [&str; 2] = ["--on", "box"];

/// Returns the flags of a task on the worker.
fn on_box<'a>(flags: &[&'a str]) -> Vec<&'a str> {
    [&ON, flags].concat()
}
