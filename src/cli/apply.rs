use super::{Here, output};
use crate::domain::run::Phase;
use crate::domain::text;
use crate::error::{Error, Result};
use crate::ops;

pub fn apply(here: &Here, name: &str, force: bool, json: bool) -> Result<()> {
    let (context, target) = (&here.context, here.target(name)?);
    let key = ops::apply::request(context, &target, force)?;
    let mut told = None;
    let run = ops::wait::until(context, None, |_| {
        let run = context.store.run(key)?;
        if let Some(doing) =
            run.activity.as_ref().filter(|doing| doing.starts_with("checking") && told.as_ref() != Some(*doing))
        {
            output::aside(format_args!("checkrein: the project has moved since the run began; {doing}"));
            told = Some(doing.clone());
        }
        Ok((run.phase == Phase::Finished).then_some(run))
    })?;
    let Some(run) = run else { return Ok(()) };
    if json {
        super::show::show(here, name, true)?;
    }
    ops::apply::lost_footing(&context.store, &target.task, &run)?
        .iter()
        .for_each(|remark| output::aside(format_args!("warning: {remark}")));
    if let Some(refusal) = run.apply_refusal {
        return Err(Error::refused(format!("{} is not applied: {refusal}", target.name())));
    }
    let again = if run.recheck.is_some() { ", checked again" } else { "" };
    let files = text::count(run.size.files, "file");
    let done = format!(
        "applied {} to {}: {files} ({}){again} and read back",
        target.name(),
        target.task.project.display(),
        run.size
    );
    if json { Ok(()) } else { output::line(done) }
}

pub fn discard(here: &Here, name: &str) -> Result<()> {
    let target = here.target(name)?;
    ops::discard::discard(&here.context, &target)?;
    output::line(format_args!("discarded {0}; `checkrein diff {0}` still shows it", target.name()))
}
