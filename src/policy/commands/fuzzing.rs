//! The fuzz target for command rules.

use super::invocation::Invocation;
use super::rule::{CommandRule, OnAmbiguity};
use crate::fuzz::FuzzTarget;

pub const COMMAND_RULES: FuzzTarget =
    FuzzTarget { name: "command_rules", seeds: command_rules_seeds, check: check_command_rules };

fn command_rules_seeds() -> Vec<Vec<u8>> {
    let seeds: &[&[u8]] = &[
        b"git push -f|/usr/lib/git-push -C x --force=1 -- a",
        b"rm -rf|rm -r 'a b' -f",
        b"pip install|python3.11 -W x -Impip -q install",
        b"cargo publish|cargo +nightly --color never publish",
        b"./a.sh b|sh -e ./a.sh \"b\"",
    ];
    seeds.iter().map(|seed| seed.to_vec()).collect()
}

/// A command that matches an allow rule also matches the same deny rule.
fn check_command_rules(input: &[u8], _: usize) {
    let text = String::from_utf8_lossy(input);
    let (rule, line) = text.split_once('|').unwrap_or((&text, &text));
    let Ok(rule) = CommandRule::parse(rule) else { return };
    let invocation = Invocation::from_argv(line.split(' ').map(Into::into).collect());
    for form in invocation.forms() {
        assert!(!rule.matches(&form, OnAmbiguity::NoMatch) || rule.matches(&form, OnAmbiguity::Match));
    }
}
