//! `checkrein doctor`: tests whether this machine can run tasks, and offers the fixes that checkrein can make itself.

use std::process::ExitCode;

use crate::cli::output;
use crate::config::paths::Paths;
use crate::config::settings::{Settings, workers};
use crate::domain::text;
use crate::engine::doctor::{self, RescueSummary, rescue};
use crate::error::{Error, ErrorKind, Result};
use crate::sandbox::apparmor::AppArmorProfile;

pub fn doctor(fix: bool, worker: Option<&str>, json: bool) -> Result<ExitCode> {
    let worker = worker.filter(|name| *name != workers::LOCAL);
    let paths = Paths::from_environment()?;
    if fix && doctor::is_store_damaged(&paths) {
        offer_rescue(&paths)?;
    }
    let mut report = match worker {
        Some(name) => doctor::examine_worker(&paths, name, |what| output::notice(format_args!("waiting for {what}")))?,
        None => doctor::examine(&paths),
    };
    if fix
        && let Some(profile) = &report.profile
        && offer_profile(profile)?
    {
        report = doctor::examine(&paths);
    }
    let needs_profile = report.profile.is_some();
    // The doctor stops testing at the test that AppArmor blocks. That test is therefore the last, and the steps to
    // install the profile are added to its advice.
    if let Some(profile) = &report.profile
        && let Some(failed) = report.checks.last_mut()
        && let Some(advice) = &mut failed.fix
    {
        let file = profile.file.display();
        *advice +=
            &format!(". By hand: save this as {file}, and run `sudo apparmor_parser -r {file}`\n{}", profile.text);
    }
    if json {
        output::json(&report)?;
    } else {
        for check in &report.checks {
            let sign = if check.ok {
                "✓"
            } else if check.required {
                "✗"
            } else {
                "~"
            };
            output::line(format_args!("{sign} {:11}{}", check.name, check.detail))?;
            for (index, line) in check.fix.iter().flat_map(|fix| fix.lines()).enumerate() {
                output::line(format!("  {:11}{line}", if index == 0 { "fix" } else { "" }).trim_end())?;
            }
        }
        match report.scheduler_pid {
            _ if worker.is_some() => {}
            Some(pid) => output::line(format_args!("  scheduler  process {pid}"))?,
            None => output::line("  scheduler  not running; it starts on demand")?,
        }
        let place = worker.map_or("here".into(), |name| format!("on {name}"));
        output::line(if report.ok {
            format!("Tasks can run {place}.")
        } else {
            format!("No task can run {place} until that is fixed.")
        })?;
        if fix && !needs_profile && report.checks.iter().any(|check| !check.ok) {
            output::notice(
                "--fix only installs an AppArmor profile or rescues a damaged store. It cannot fix the other problems.",
            );
        }
    }
    Ok(if report.ok { ExitCode::SUCCESS } else { ErrorKind::Host.exit_code().into() })
}

/// Runs `work`. If AppArmor blocks it and there is a terminal, offers to install a profile and then runs `work` again.
pub fn with_apparmor_fix<T>(mut work: impl FnMut() -> Result<T>) -> Result<T> {
    let error = match work() {
        Ok(value) => return Ok(value),
        Err(error) => error,
    };
    if error.kind == ErrorKind::Host
        && output::can_ask()
        && let Some(profile) = missing_profile()
        && offer_profile(&profile)?
    {
        return work();
    }
    Err(error)
}

/// Returns the AppArmor profile that sandboxes need on this machine, if it is not installed.
fn missing_profile() -> Option<Box<AppArmorProfile>> {
    // If any of this fails, there is no fix to offer, and the caller reports its original error.
    let paths = Paths::from_environment().ok()?;
    let settings = Settings::load(&paths).ok()?;
    doctor::require_sandbox(&paths, &settings).err()?.profile
}

fn offer_rescue(paths: &Paths) -> Result<()> {
    output::notice("The store is damaged. If you have a backup of checkrein.db, restoring that may lose less.");
    if output::confirm("Make a new store from the records that can still be read? The damaged file is kept.") {
        let RescueSummary { tasks, damaged } = rescue(paths)?;
        output::notice(format_args!(
            "Rescued {}; `checkrein audit` says which runs are intact. The old store and its contents are kept in {}.",
            text::count(tasks, "task"),
            damaged.display()
        ));
    }
    Ok(())
}

/// Shows an AppArmor profile and installs it if the user agrees. Returns whether it was installed.
fn offer_profile(profile: &AppArmorProfile) -> Result<bool> {
    output::notice("AppArmor gives user namespaces, which the sandbox is made of, only to programs with a profile.");
    output::notice(format_args!(
        "This one gives them to checkrein and changes nothing else. It would be {}:",
        profile.file.display()
    ));
    output::notice("");
    for line in profile.text.lines() {
        output::notice(format!("    {line}").trim_end());
    }
    output::notice("");
    if !output::confirm("Install it, with sudo?") {
        return Ok(false);
    }
    doctor::install(profile)
        .map(|()| true)
        .map_err(|error: Error| error.hint("`checkrein doctor` has the steps to do it by hand"))
}
