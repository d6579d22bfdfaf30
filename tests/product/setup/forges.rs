//! Tests forges that the user defines. The real `gh` is tested in `tests/tools/github.rs`.

use crate::support::*;

as_root_and_as_user!(another_forge_is_a_config_file);

const DEFINITION: &str = r#"
hosts = ["forge.example"]
program = "lab"
install = "get it from your admin"

[commands]
repository = "lab repository"
issue = 'lab issue "$CHECKREIN_REPOSITORY" "$CHECKREIN_NUMBER"'
issue_comments = "true"
"#;

const PROGRAM: &str = r#"#!/bin/sh
case $1 in
    repository) echo '{"url": "https://forge.example/group/team/shop"}' ;;
    issue) [ $3 = 7 ] && echo "{\"number\": 7, \"url\": \"https://forge.example/7\", \"title\": \"In $2\\\\u001b[2J\"}" || echo oops ;;
esac
"#;

fn another_forge_is_a_config_file(world: &World) {
    world.shell("git remote add origin git@forge.example:group/team/shop.git");
    world.write_config("forges/lab.toml", DEFINITION);
    let add = |issue| world.try_checkrein(&["add", "--issue", issue, "--", "true"]);
    assert_eq!(add("7").stderr, "error: lab is not installed: get it from your admin\n");

    world.install_script("lab", PROGRAM);
    assert_eq!(add("https://forge.example/group/team/shop/-/issues/7").stdout, "issue-7\n");
    assert_eq!(world.json(&["show", "issue-7"])["issue"]["title"], "In group/team/shop\x1b[2J");
    world.wait("issue-7");
    for arguments in [&["show", "issue-7"][..], &["list"], &["events", "issue-7"]] {
        assert!(!world.checkrein(arguments).contains('\x1b'), "{arguments:?}");
    }
    assert_contains(add("8").stderr, "cannot read what the command issue of the forge lab printed");
    assert_contains(world.expect_failure(2, &["watch", "--issues", "bug"]), "has no command labelled_issues");

    // A project's definition runs commands on the host, so it needs the user's trust.
    world.write(".checkrein/forges/lab.toml", "commands.repository = 'touch ~/ran'");
    assert_contains(add("7").stderr, "checkrein trust");
    assert!(!world.home.join("ran").exists());
}
