//! Tests notes, which are facts about a project that later runs receive in their brief.

use crate::support::*;

as_root_and_as_user!(only_an_accepted_note_reaches_a_brief, notes_fit_a_budget_and_expire);

/// Returns the id of each open gate.
fn gate_ids(world: &World) -> Vec<String> {
    world.json(&["gates"]).as_array().unwrap().iter().map(|gate| gate["id"].to_string()).collect()
}

fn only_an_accepted_note_reaches_a_brief(world: &World) {
    let script = "[ $CHECKREIN_RUN = first.1 ] || { checkrein agent brief; checkrein agent recall zebra PRICES; exit; }
        for word in Prices 'Open zebra' 'Denied zebra' Prices; do checkrein agent remember \"$word are\n kept in cents\"; done";
    world.run("first", &[], script);
    let [accepted, _, denied] = &gate_ids(world)[..] else { panic!("{:?}", gate_ids(world)) };
    world.checkrein(&["deny", denied, "--reason", "Untrue"]);
    Terminal::checkrein(world, &[])
        .see("Keep this note?")
        .see("Prices are kept")
        .see("y accept")
        .press("y")
        .see("Open zebra");
    assert_contains(world.expect_failure(1, &["approve", accepted]), "it was approved");

    world.checkrein(&["retry", "first"]);
    world.wait("first");
    for log in [world.checkrein(&["log", "first"]), world.run_in_sandbox("second", script)] {
        assert_eq!(
            (log.matches("Prices are kept in cents (from first.1)").count(), log.matches("zebra").count()),
            (2, 0),
            "{log}"
        );
    }
    assert_contains(
        world.run_in_sandbox("third", "! checkrein agent remember Denied zebra are kept in cents"),
        "the developer said no: Untrue",
    );
    world.write("../other/file", "");
    assert!(!world.checkrein(&["-C", "../other", "run", "--", "checkrein", "agent", "brief"]).contains("Prices"));
}

fn notes_fit_a_budget_and_expire(world: &World) {
    world.write_config("config.toml", "notes.size = '30B'");
    let script = "for text in 'The first, of twenty' 'The second of twenty'; do checkrein agent remember $text; done
        checkrein agent remember --expires 1ms Passing; ! checkrein agent remember $(seq 200)";
    assert_contains(world.run_in_sandbox("first", script), "at most 30 bytes");
    let [first, second, passing] = &gate_ids(world)[..] else { panic!() };
    for gate in [first, passing] {
        world.checkrein(&["approve", gate]);
    }
    assert_contains(world.expect_failure(1, &["approve", second]), "would exceed notes.size");
    assert_eq!(world.json(&["notes"]).as_array().unwrap().len(), 1);

    world.shell("sed -i '$a # Mine' $CHECKREIN_HOME/config/notes.toml");
    assert_contains(world.expect_failure(2, &["notes", "--forget", "0"]), "no note 0");
    assert_eq!(world.checkrein(&["notes", "--forget", "1"]), "forgot: The first, of twenty\n");
    world.checkrein(&["approve", second]);
    let brief = world.run_in_sandbox("second", "checkrein agent brief");
    assert!(brief.contains("The second") && !brief.contains("The first") && !brief.contains("Passing"), "{brief}");
    world.shell("grep '# Mine' $CHECKREIN_HOME/config/notes.toml");

    world.write_config("notes.toml", "[[note]]\ntxet = 1");
    assert_contains(world.run("third", &[], "true")["notes"].to_string(), "the project's notes were not used");
}
