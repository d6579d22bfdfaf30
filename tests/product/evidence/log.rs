//! Tests the log of what checkrein itself does.

use crate::support::*;

as_root_and_as_user!(
    the_debug_log_says_why_a_conflicting_apply_failed,
    the_debug_log_shows_the_check_that_failed_at_an_apply,
    the_log_masks_secrets_and_keeps_an_agents_text_on_one_line,
    a_full_log_is_rotated,
    an_unknown_log_level_is_reported_and_stops_nothing,
);

/// Returns the first line of the log that contains `part`.
fn line_with<'a>(log: &'a str, part: &str) -> &'a str {
    log.lines().find(|line| line.contains(part)).unwrap_or_else(|| panic!("no line has {part:?}:\n{log}"))
}

fn the_debug_log_says_why_a_conflicting_apply_failed(world: &World) {
    world.run("work", &[], "echo theirs > notes.txt");
    // This task keeps alive a scheduler that was started without CHECKREIN_LOG.
    world.add("other", &[], HOLD_AT_GATE);
    world.wait_for_gate("other");
    world.write("notes.txt", "mine\n");
    assert!(!world.state.join("checkrein.log").metadata().is_ok_and(|log| log.len() > 0));

    world.shell("! CHECKREIN_LOG=debug $CHECKREIN apply work");
    world.approve_next_gate("other");
    let log = world.take_log();
    let failure = line_with(&log, "kind=apply}: failed");
    for part in [" INFO ", " main ", "run{id=work.1}:operation{id=1 ", "conflicts", "notes.txt"] {
        assert_contains(failure, part);
    }
    assert_contains(line_with(&log, "kind=apply}: starting"), world.project.to_str().unwrap());
    assert!(!log.contains("other.1"), "{log}");
}

fn the_debug_log_shows_the_check_that_failed_at_an_apply(world: &World) {
    world.run("work", &["--check", "! cat obstacle"], "touch made");
    world.write("obstacle", "the reason for the failure\n");
    world.shell("! CHECKREIN_LOG=debug $CHECKREIN apply work");
    let log = world.take_log();
    let check = line_with(&log, "the check failed with exit status 1");
    assert_contains(check, "command=\"! cat obstacle\"");
    assert_contains(check, "the reason for the failure");
}

fn the_log_masks_secrets_and_keeps_an_agents_text_on_one_line(world: &World) {
    let secret = "made-up-value-for-the-log-test";
    world.write_config("roles/keyed.toml", "env = ['DEPLOY_TOKEN']");
    world.export("DEPLOY_TOKEN", secret);
    world.export("CHECKREIN_LOG", "trace");
    let script = r#"checkrein agent report done --summary "$DEPLOY_TOKEN$(printf '\n\033[2JFORGED')"; touch made"#;
    world.run("work", &["--role", "keyed", "--check", "echo key $DEPLOY_TOKEN; false"], script);
    let log = world.take_log();
    assert_contains(line_with(&log, "the check failed"), "key [masked]");
    assert_contains(line_with(&log, "the agent said done"), "FORGED");
    assert!(!log.contains(secret) && !log.contains('\x1b'), "{log}");
    assert!(log.lines().all(|line| line.starts_with("20")), "{log}");
}

fn a_full_log_is_rotated(world: &World) {
    world.checkrein(&["list"]);
    world.write(world.state.join("checkrein.log.1"), "oldest\n");
    world.write(world.state.join("checkrein.log"), "old line\n".repeat(600_000));
    world.export("CHECKREIN_LOG", "info");
    world.run("work", &[], "true");
    let log = world.take_log();
    assert_contains(&log, "reached a verdict");
    assert!(!log.contains("old line"));
    assert!(world.read(world.state.join("checkrein.log.1")).starts_with("old line\n"));
}

fn an_unknown_log_level_is_reported_and_stops_nothing(world: &World) {
    let warned = World::output_of(world.command(&world.program).env("CHECKREIN_LOG", "loud").arg("list"));
    assert_eq!(warned.code, 0);
    assert_contains(warned.stderr, "choose from: off, error, warn, info, debug, trace");
}
