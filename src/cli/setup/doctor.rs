use std::process::ExitCode;

use crate::cli::output;
use crate::config::paths::Paths;
use crate::config::settings::Settings;
use crate::domain::text;
use crate::engine::doctor::{self, Rescued, rescue};
use crate::error::{Error, ErrorKind, Result};
use crate::sandbox::apparmor::AppArmorProfile;

pub fn doctor(fix: bool, json: bool) -> Result<ExitCode> {
    let paths = Paths::from_environment()?;
    if fix && doctor::is_store_damaged(&paths) {
        offer_rescue(&paths)?;
    }
    let mut report = doctor::examine(&paths);
    if fix && report.profile.as_deref().map(offer).transpose()? == Some(true) {
        report = doctor::examine(&paths);
    }
    let is_unmended = report.profile.is_some();
    if let Some((profile, failed)) = report.profile.as_ref().zip(report.checks.last_mut()) {
        let file = profile.file.display();
        failed.fix.iter_mut().for_each(|fix| {
            *fix +=
                &format!(". By hand: save this as {file}, and run `sudo apparmor_parser -r {file}`\n{}", profile.text)
        });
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
        output::line(report.scheduler_pid.map_or("  scheduler  not running; it starts on demand".into(), |pid| {
            format!("  scheduler  process {pid}")
        }))?;
        output::line(if report.ok { "Tasks can run here." } else { "No task can run here until that is mended." })?;
        if fix && !is_unmended && report.checks.iter().any(|check| !check.ok) {
            output::aside(
                "--fix only installs an AppArmor profile or rescues a damaged store, and neither mends the rest.",
            );
        }
    }
    Ok(if report.ok { ExitCode::SUCCESS } else { ErrorKind::Host.exit_code().into() })
}

/// Does `work`. If it is AppArmor that stops it and someone is at the terminal, offers the profile and tries again.
pub fn offering_fix<T>(mut work: impl FnMut() -> Result<T>) -> Result<T> {
    work().or_else(|error| {
        let refusal = || {
            // If any of this fails, there is no fix to offer, and the original error is returned.
            let paths = Paths::from_environment().ok()?;
            doctor::require_sandbox(&paths, &Settings::load(&paths).ok()?).err()?.profile
        };
        match (error.kind == ErrorKind::Host && output::can_ask()).then(refusal).flatten() {
            Some(profile) if offer(&profile)? => work(),
            _ => Err(error),
        }
    })
}

fn offer_rescue(paths: &Paths) -> Result<()> {
    output::aside("The store is damaged. If you have a backup of checkrein.db, restoring that may lose less.");
    if output::confirm("Make a new store from the records that can still be read? The damaged file is kept.") {
        let Rescued { tasks, damaged } = rescue(paths)?;
        output::aside(format_args!(
            "Rescued {}; `checkrein audit` says which runs are whole. The old store and its contents are kept in {}.",
            text::count(tasks, "task"),
            damaged.display()
        ));
    }
    Ok(())
}

/// Says whether it was installed.
fn offer(profile: &AppArmorProfile) -> Result<bool> {
    output::aside("AppArmor gives user namespaces, which the sandbox is made of, only to programs with a profile.");
    output::aside(format_args!(
        "This one gives them to checkrein and changes nothing else. It would be {}:",
        profile.file.display()
    ));
    [""].into_iter()
        .chain(profile.text.lines())
        .chain([""])
        .for_each(|line| output::aside(format!("    {line}").trim_end()));
    if !output::confirm("Install it, with sudo?") {
        return Ok(false);
    }
    doctor::install(profile)
        .map(|()| true)
        .map_err(|error: Error| error.hint("`checkrein doctor` has the steps to do it by hand"))
}
