//! What must hold of the command, path and host matchers for any input. The cases are the same on every run.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::commands::invocation::Invocation;
use super::commands::rule::CommandRule;
use super::files::pattern_flaw;
use super::hosts::address::is_public;
use super::hosts::rule::{Destination, Host, HostRule};
use super::permissions::Permissions;
use crate::domain::change::Touch;
use crate::domain::gate::{GateKind, GateStatus, PermissionRequest};
use crate::domain::path::RelPath;
use crate::domain::role::Decision::{Allow, Ask, Deny};
use crate::domain::role::{Role, rules};

fn permissions(set_up: impl FnOnce(&mut Role)) -> Permissions {
    let mut role = Role::default();
    (role.commands.default, role.network.default) = (Some(Allow), Some(Ask));
    role.files.read = rules(&["**"]);
    set_up(&mut role);
    Permissions::new(&role).unwrap()
}

fn granting(mut permissions: Permissions, wish: PermissionRequest) -> Permissions {
    let (kind, covers) = (GateKind::Request, wish.to_string());
    permissions.add(GateStatus {
        kind,
        covers,
        approved: true,
        always: false,
        explanation: None,
        source: String::new(),
    });
    permissions
}

fn words(parts: &[&[&str]]) -> Invocation {
    Invocation::of(parts.concat().into_iter().map(String::from).collect())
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

fn name() -> impl Strategy<Value = String> {
    "([ab][ab-]?\\.){0,3}[ab]{1,2}"
}

fn to(host: &str, port: u16) -> Destination {
    Destination::parse(host, port).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

    #[test]
    fn git_is_matched_by_its_subcommand_alone(
        git in select(vec!["git", "/usr/bin/git", "./x/git"]), before in git_options(), verb in select(vec!["push", "stash", "pushy"]), after in arguments()
    ) {
        let ruling = permissions(|role| role.commands.ask = rules(&["git push"])).command(&words(&[&[git], &before, &[verb], &after]));
        prop_assert_eq!(ruling.decision, if verb == "push" { Ask } else { Allow });
    }

    #[test]
    fn a_flag_counts_anywhere_before_the_double_dash(given in prop::collection::vec(select(vec!["-r", "-fR", "--recursive", "-f", "r", "--", "--force"]), 0..5)) {
        let is_recursive = given.iter().take_while(|word| **word != "--").any(|word| ["-r", "-fR", "--recursive"].contains(word));
        let ruling = permissions(|role| role.commands.deny = rules(&["rm -r"])).command(&words(&[&["rm"], &given]));
        prop_assert_eq!(ruling.decision == Deny, is_recursive);
    }

    #[test]
    fn no_rule_or_request_lifts_a_denied_command(before in git_options(), after in arguments(), more in select(vec!["git", "git push", "git push x -f"])) {
        let role = permissions(|role| (role.commands.deny, role.commands.allow) = (rules(&["git push"]), rules(&[more])));
        prop_assert_eq!(granting(role, PermissionRequest::Command(more.into())).command(&words(&[&["git"], &before, &["push"], &after])).decision, Deny);
    }

    #[test]
    fn any_text_is_refused_as_a_rule_or_can_be_matched(rule in "[ -~é]{0,12}", argv in prop::collection::vec("[-a-z=/é.]{0,5}", 0..5), file in path()) {
        if CommandRule::parse(&rule).is_ok() {
            let own = permissions(|role| role.commands.deny = rules(&[&rule]));
            own.command(&Invocation::of(argv));
            prop_assert!(own.command(&Invocation::of(shell_words::split(&rule).unwrap())).decision == Deny || rule.contains("--"));
        }
        if pattern_flaw(&rule).is_none() {
            prop_assert_ne!(permissions(|role| role.files.write = rules(&[&rule])).file(&RelPath::new(file), Touch::Write).decision, Ask);
        }
    }

    #[test]
    fn a_directories_pattern_covers_exactly_what_is_below_it(directory in path(), file in path()) {
        let role = permissions(|role| role.files.write = rules(&[&format!("/{directory}/**")]));
        prop_assert_eq!(role.file(&RelPath::new(&file), Touch::Write).decision == Allow, file.starts_with(&format!("{directory}/")));
    }

    #[test]
    fn a_bare_name_matches_at_any_depth_and_an_anchored_one_only_at_the_root(file in path(), name in select(vec!["a", "a.rs", "é"])) {
        let protects = |pattern: &str| {
            let role = permissions(|role| (role.files.write, role.files.protect) = (rules(&["**"]), rules(&[pattern])));
            role.file(&RelPath::new(&file), Touch::Delete).decision == Deny
        };
        prop_assert_eq!(protects(name), file.split('/').any(|part| part == name));
        prop_assert_eq!(protects(&format!("/{name}")), file.split('/').next() == Some(name));
    }

    #[test]
    fn no_rule_or_request_lifts_a_protected_path(directory in path(), rest in path()) {
        let file = format!("{directory}/{rest}");
        let role = permissions(|role| (role.files.write, role.files.ask, role.files.protect) = (rules(&[&file]), rules(&[&rest]), rules(&[&format!("/{directory}")])));
        prop_assert_eq!(granting(role, PermissionRequest::Write(file.clone())).file(&RelPath::new(file), Touch::Write).decision, Deny);
    }

    #[test]
    fn a_host_rule_matches_whole_labels_and_its_own_port(own in name(), other in name(), port in 1..4_u16) {
        let matches = |rule: String| HostRule::parse(&rule).unwrap().matches(&to(&other, port));
        prop_assert_eq!(matches(own.clone()), other == own);
        prop_assert_eq!(matches(format!("*.{own}")), other.ends_with(&format!(".{own}")));
        prop_assert_eq!(matches(format!("{other}:2")), port == 2);
    }

    #[test]
    fn no_spelling_rule_or_request_gets_past_a_denied_host(host in name(), is_upper: bool, has_dot: bool) {
        let spelled = format!("{}{}", if is_upper { host.to_uppercase() } else { host.clone() }, if has_dot { "." } else { "" });
        let role = permissions(|role| (role.network.allow, role.network.deny) = (rules(&["*", &host]), rules(&[&host])));
        prop_assert_eq!(granting(role, PermissionRequest::Host(host)).host(&to(&spelled, 443)).decision, Deny);
    }

    #[test]
    fn a_private_address_needs_a_rule_that_names_it(bits: u32, first in select(vec![8_u8, 10, 100, 127, 169, 172, 192]), is_mapped: bool) {
        let plain = Ipv4Addr::from(u32::from(first) << 24 | bits >> 8);
        let address: IpAddr = if is_mapped { plain.to_ipv6_mapped().into() } else { plain.into() };
        prop_assert_eq!(is_public(address), is_public(plain.into()));
        prop_assert!(!(is_public(address) && (plain.is_private() || plain.is_loopback() || plain.is_link_local())));
        let decide = |allow: &str| permissions(|role| role.network.allow = rules(&[allow])).address(address, 80, false).decision;
        let anywhere = granting(permissions(|_| {}), PermissionRequest::Host("*".into()));
        prop_assert_eq!(anywhere.address(address, 80, false).decision == Allow, is_public(address));
        prop_assert_eq!(anywhere.address(address, 80, true).decision, Deny);
        prop_assert_eq!((decide("*") == Allow, decide(&plain.to_string())), (is_public(address), Allow));
        prop_assert_eq!(is_public(Ipv6Addr::from(0x0064_ff9b_u128 << 96 | u128::from(plain.to_bits())).into()), is_public(address));
    }

    #[test]
    fn whatever_is_taken_for_a_name_holds_nothing_that_a_resolver_or_a_header_would_act_on(text in "[0-9a-fx.:\\[\\]@ %\\r\\né*/-]{0,10}") {
        if let Ok(destination) = Destination::parse(&text, 80) {
            prop_assert_eq!(Destination::parse(&destination.to_string(), 1), Ok(destination.clone()));
            if let Host::Name(name) = destination.host {
                prop_assert!(name.bytes().all(|it| it.is_ascii_alphanumeric() || b".-".contains(&it)) && !name.bytes().all(|it| b"0123456789.".contains(&it)));
            }
        }
    }
}
