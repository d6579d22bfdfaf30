use crate::cli::{Here, json, output};
use crate::engine::tasks::retry::{self, RetryOptions};
use crate::engine::tasks::status;
use crate::error::Result;

pub fn retry(here: &Here, name: &str, wish: RetryOptions, json: bool) -> Result<()> {
    let (context, target) = (&here.context, here.target(name)?);
    let number = context.store.runs(target.task.key)?.last().map_or(1, |run| run.number + 1);
    retry::retry(context, &target, wish, &output::consent)?.iter().for_each(output::aside);
    if target.task.spec.interactive {
        output::aside(format_args!("`checkrein attach {}` gives it your terminal", target.task.id));
    }
    match json {
        true => output::json(&json::listed(&status::of_one(context, target.task.key)?)),
        false => output::line(format_args!("queued {}", target.task.run_id(number))),
    }
}
