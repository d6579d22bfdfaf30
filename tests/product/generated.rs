//! Tests the generated completions, man pages, schemas and command reference.

use crate::support::*;

as_root_and_as_user!(
    completions_and_man_pages_have_every_command,
    a_schema_lists_the_keys_of_its_file,
    the_committed_reference_is_up_to_date
);

fn completions_and_man_pages_have_every_command(world: &World) {
    let script = "source <($CHECKREIN generate completions bash); COMP_WORDS=(checkrein apply --bra); COMP_CWORD=2; _checkrein checkrein --bra apply; echo $COMPREPLY";
    assert_eq!(world.shell(&format!("bash -c '{script}'")), "--branch\n");
    world.checkrein(&["generate", "man", "pages"]);
    assert_contains(world.read("pages/checkrein.1"), "checkrein\\-apply(1)");
    assert_contains(world.read("pages/checkrein-apply.1"), "\\-\\-branch");
    assert_contains(world.read("pages/checkrein-run.1"), "[OPTIONS] [FILE]... [\\-\\- <CMD>...]");
    assert_contains(world.expect_failure(3, &["generate", "man", "notes.txt"]), "cannot write the pages to notes.txt");
    assert!(!world.state.exists());
}

fn a_schema_lists_the_keys_of_its_file(world: &World) {
    for (kind, key, json_type) in [
        ("task", "priority", "integer"),
        ("role", "extends", "string"),
        ("agent", "narrate", "boolean"),
        ("config", "providers", "object"),
    ] {
        let schema: Value = serde_json::from_str(&world.checkrein(&["generate", "schema", kind])).unwrap();
        assert_contains(schema["properties"][key]["type"].to_string(), json_type);
        assert_eq!(schema["additionalProperties"], false);
    }
}

fn the_committed_reference_is_up_to_date(world: &World) {
    assert!(
        world.checkrein(&["generate", "reference"]) == include_str!("../../docs/reference.md"),
        "run: cargo run -- generate reference > docs/reference.md"
    );
}
