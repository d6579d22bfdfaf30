//! `checkrein retry`: queues another run of a task.

use crate::cli::{CommandContext, json, output};
use crate::engine::RetryOptions;
use crate::error::Result;

pub fn retry(context: &CommandContext, name: &str, options: RetryOptions, json: bool) -> Result<()> {
    let engine = &context.engine;
    let target = context.target(name)?;
    let number = engine.latest(target.task.key)?.run.map_or(1, |run| run.number + 1);
    if let Some(remark) = engine.retry(&target, options, &output::confirm_if_terminal)? {
        output::notice(remark);
    }
    if let Some(notice) = engine.take_terms_notice(&engine.latest(target.task.key)?.task) {
        output::warning(notice);
    }
    if engine.latest(target.task.key)?.task.spec.interactive {
        output::notice(format_args!("`checkrein attach {}` gives it your terminal", target.task.id));
    }
    if json {
        return output::json(&json::task_summary(&engine.status(target.task.key)?));
    }
    output::line(format_args!("queued {}", target.task.run_id(number)))
}
