//! Property tests of the command, path and host rules. The seed is fixed, so every test run uses the same cases.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::commands::invocation::Invocation;
use super::commands::rule::CommandRule;
use super::files::pattern_error;
use super::hosts::address::is_public;
use super::hosts::rule::{CanonicalHost, Destination, HostRule};
use super::permissions::Permissions;
use crate::domain::change::FileOp;
use crate::domain::gate::{GateKind, PermissionRequest, RememberedAnswer};
use crate::domain::path::RelPath;
use crate::domain::role::Decision::{Allow, Ask, Deny};
use crate::domain::role::{Role, rules};

/// Builds the permissions of a role that reads everything, allows commands and asks about hosts, after `set_up` has
/// edited it.
fn permissions(set_up: impl FnOnce(&mut Role)) -> Permissions {
    let mut role = Role::default();
    role.commands.default = Some(Allow);
    role.network.default = Some(Ask);
    role.files.read = rules(&["**"]);
    set_up(&mut role);
    Permissions::new(&role).unwrap()
}

/// Returns `permissions` after the user has approved `request` for this run.
fn granting(mut permissions: Permissions, request: PermissionRequest) -> Permissions {
    permissions.add_answer(RememberedAnswer {
        kind: GateKind::Request,
        covers: request.to_string(),
        approved: true,
        always: false,
        explanation: None,
        source: String::new(),
    });
    permissions
}

/// Joins lists of words into one command.
fn command_of(parts: &[&[&str]]) -> Invocation {
    Invocation::from_argv(parts.concat().into_iter().map(String::from).collect())
}

fn git_options() -> impl Strategy<Value = Vec<&'static str>> {
    let option =
        select(vec![&["-C", "push"][..], &["-c", "a=b"], &["--no-pager"], &["--git-dir=push"], &["--work-tree", "x"]]);
    prop::collection::vec(option, 0..4).prop_map(|options| options.concat())
}

fn arguments() -> impl Strategy<Value = Vec<&'static str>> {
    prop::collection::vec(select(vec!["push", "-f", "--", "x", "", "-", "--a=b", "é", "-m"]), 0..5)
}

fn path() -> impl Strategy<Value = String> {
    prop::collection::vec(select(vec!["a", "b", "ab", "a.rs", ".x", "é"]), 1..5).prop_map(|names| names.join("/"))
}

fn host_name() -> impl Strategy<Value = String> {
    "([ab][ab-]?\\.){0,3}[ab]{1,2}"
}

fn destination(host: &str, port: u16) -> Destination {
    Destination::parse(host, port).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn git_is_matched_by_its_subcommand_alone(
        git in select(vec!["git", "/usr/bin/git", "./x/git"]),
        before in git_options(),
        verb in select(vec!["push", "stash", "pushy"]),
        after in arguments(),
    ) {
        let ruling = permissions(|role| role.commands.ask = rules(&["git push"])).command(&command_of(&[
            &[git],
            &before,
            &[verb],
            &after,
        ]));
        prop_assert_eq!(ruling.decision, if verb == "push" { Ask } else { Allow });
    }

    #[test]
    fn a_flag_counts_anywhere_before_the_double_dash(
        given in prop::collection::vec(select(vec!["-r", "-fR", "--recursive", "-f", "r", "--", "--force"]), 0..5),
    ) {
        let is_recursive =
            given.iter().take_while(|word| **word != "--").any(|word| ["-r", "-fR", "--recursive"].contains(word));
        let ruling =
            permissions(|role| role.commands.deny = rules(&["rm -r"])).command(&command_of(&[&["rm"], &given]));
        prop_assert_eq!(ruling.decision == Deny, is_recursive);
    }

    #[test]
    fn no_rule_or_request_lifts_a_denied_command(
        before in git_options(),
        after in arguments(),
        allowed in select(vec!["git", "git push", "git push x -f"]),
    ) {
        let role = permissions(|role| {
            role.commands.deny = rules(&["git push"]);
            role.commands.allow = rules(&[allowed]);
        });
        prop_assert_eq!(
            granting(role, PermissionRequest::Command(allowed.into()))
                .command(&command_of(&[&["git"], &before, &["push"], &after]))
                .decision,
            Deny
        );
    }

    #[test]
    fn any_text_is_either_an_invalid_rule_or_a_rule_that_can_be_matched(
        rule in "[ -~é]{0,12}",
        argv in prop::collection::vec("[-a-z=/é.]{0,5}", 0..5),
        file in path(),
    ) {
        if CommandRule::parse(&rule).is_ok() {
            let denying = permissions(|role| role.commands.deny = rules(&[&rule]));
            denying.command(&Invocation::from_argv(argv));
            prop_assert!(
                denying.command(&Invocation::from_argv(shell_words::split(&rule).unwrap())).decision == Deny
                    || rule.contains("--")
            );
        }
        if pattern_error(&rule).is_none() {
            prop_assert_ne!(
                permissions(|role| role.files.write = rules(&[&rule])).file(&RelPath::new(file), FileOp::Write).decision,
                Ask
            );
        }
    }

    #[test]
    fn a_directory_pattern_covers_exactly_what_is_below_it(directory in path(), file in path()) {
        let role = permissions(|role| role.files.write = rules(&[&format!("/{directory}/**")]));
        prop_assert_eq!(
            role.file(&RelPath::new(&file), FileOp::Write).decision == Allow,
            file.starts_with(&format!("{directory}/"))
        );
    }

    #[test]
    fn a_bare_name_matches_at_any_depth_and_an_anchored_one_only_at_the_root(
        file in path(),
        name in select(vec!["a", "a.rs", "é"]),
    ) {
        let protects = |pattern: &str| {
            let role = permissions(|role| {
                role.files.write = rules(&["**"]);
                role.files.protect = rules(&[pattern]);
            });
            role.file(&RelPath::new(&file), FileOp::Delete).decision == Deny
        };
        prop_assert_eq!(protects(name), file.split('/').any(|part| part == name));
        prop_assert_eq!(protects(&format!("/{name}")), file.split('/').next() == Some(name));
    }

    #[test]
    fn no_rule_or_request_lifts_a_protected_path(directory in path(), rest in path()) {
        let file = format!("{directory}/{rest}");
        let role = permissions(|role| {
            role.files.write = rules(&[&file]);
            role.files.ask = rules(&[&rest]);
            role.files.protect = rules(&[&format!("/{directory}")]);
        });
        prop_assert_eq!(
            granting(role, PermissionRequest::Write(file.clone())).file(&RelPath::new(file), FileOp::Write).decision,
            Deny
        );
    }

    #[test]
    fn a_host_rule_matches_whole_labels_and_its_own_port(
        rule_host in host_name(),
        other in host_name(),
        port in 1..4_u16,
    ) {
        let matches = |rule: String| HostRule::parse(&rule).unwrap().matches(&destination(&other, port));
        prop_assert_eq!(matches(rule_host.clone()), other == rule_host);
        prop_assert_eq!(matches(format!("*.{rule_host}")), other.ends_with(&format!(".{rule_host}")));
        prop_assert_eq!(matches(format!("{other}:2")), port == 2);
    }

    #[test]
    fn no_spelling_rule_or_request_gets_past_a_denied_host(host in host_name(), is_upper: bool, has_dot: bool) {
        let spelled =
            format!("{}{}", if is_upper { host.to_uppercase() } else { host.clone() }, if has_dot { "." } else { "" });
        let role = permissions(|role| {
            role.network.allow = rules(&["*", &host]);
            role.network.deny = rules(&[&host]);
        });
        prop_assert_eq!(granting(role, PermissionRequest::Host(host)).host(&destination(&spelled, 443)).decision, Deny);
    }

    #[test]
    fn a_private_address_needs_a_rule_that_names_it(
        bits: u32,
        first in select(vec![8_u8, 10, 100, 127, 169, 172, 192]),
        is_mapped: bool,
    ) {
        let ipv4 = Ipv4Addr::from(u32::from(first) << 24 | bits >> 8);
        let address: IpAddr = if is_mapped { ipv4.to_ipv6_mapped().into() } else { ipv4.into() };
        prop_assert_eq!(is_public(address), is_public(ipv4.into()));
        prop_assert!(!(is_public(address) && (ipv4.is_private() || ipv4.is_loopback() || ipv4.is_link_local())));
        let decide =
            |allow: &str| permissions(|role| role.network.allow = rules(&[allow])).address(address, 80, false).decision;
        let anywhere = granting(permissions(|_| {}), PermissionRequest::Host("*".into()));
        prop_assert_eq!(anywhere.address(address, 80, false).decision == Allow, is_public(address));
        prop_assert_eq!(anywhere.address(address, 80, true).decision, Deny);
        prop_assert_eq!(decide("*") == Allow, is_public(address));
        prop_assert_eq!(decide(&ipv4.to_string()), Allow);
        // The same address, embedded in a NAT64 address.
        prop_assert_eq!(
            is_public(Ipv6Addr::from(0x0064_ff9b_u128 << 96 | u128::from(ipv4.to_bits())).into()),
            is_public(address)
        );
    }

    #[test]
    fn a_parsed_host_name_has_no_characters_that_are_special_to_a_resolver_or_a_header(
        text in "[0-9a-fx.:\\[\\]@ %\\r\\né*/-]{0,10}",
    ) {
        if let Ok(destination) = Destination::parse(&text, 80) {
            prop_assert_eq!(Destination::parse(&destination.to_string(), 1), Ok(destination.clone()));
            if let CanonicalHost::Name(name) = destination.host {
                prop_assert!(
                    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte))
                        && !name.bytes().all(|byte| b"0123456789.".contains(&byte))
                );
            }
        }
    }
}
