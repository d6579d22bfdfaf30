use crate::cli::{Here, json, output};
use crate::engine::RetryOptions;
use crate::error::Result;

pub fn retry(here: &Here, name: &str, wish: RetryOptions, json: bool) -> Result<()> {
    let (engine, target) = (&here.engine, here.target(name)?);
    let number = engine.latest(target.task.key)?.run.map_or(1, |run| run.number + 1);
    engine.retry(&target, wish, &output::consent)?.iter().for_each(output::aside);
    if target.task.spec.interactive {
        output::aside(format_args!("`checkrein attach {}` gives it your terminal", target.task.id));
    }
    match json {
        true => output::json(&json::listed(&engine.status(target.task.key)?)),
        false => output::line(format_args!("queued {}", target.task.run_id(number))),
    }
}
