//! Tests flags, reviewers, and the conditions for an automatic apply.

use crate::agents::fake_agent;
use crate::support::*;

as_root_and_as_user!(
    only_what_is_verified_and_unflagged_is_applied_automatically,
    five_in_a_row_earn_an_automatic_apply_and_an_undo_loses_it,
    a_chain_is_applied_automatically_in_its_order,
    a_reviewers_objection_is_shown_and_stops_an_automatic_apply,
    a_reviewer_is_the_tasks_own_agent,
);

const AUTO: [&str; 4] = ["--apply", "auto", "--check", "true"];

fn only_what_is_verified_and_unflagged_is_applied_automatically(world: &World) {
    world.write("tests/test_app.py", "one\ntwo\n");
    assert_eq!(world.run("plain", &AUTO, "touch plain; echo three >> tests/test_app.py")["stage"], "confirmed");
    assert_eq!((world.state_of("plain"), world.read("plain")), (json!("done"), String::new()));
    assert_contains(
        text(&world.run("unchecked", &AUTO[..2], "touch unchecked")["held_back"]),
        "nothing has verified it",
    );
    let token = format!("ghp_{}", "a1".repeat(18));
    for (id, edit, kind, why) in [
        ("shell", "touch .envrc", "risky", ".envrc may be run by your shell"),
        ("ci", "mkdir -p .github/workflows; touch .github/workflows/ci.yml", "risky", "may be run by CI"),
        ("editor", "mkdir src/.vscode; touch src/.vscode/tasks.json", "risky", "may be run by your editor"),
        ("link", "ln -s ../.. src/up", "link", "src/up is a link"),
        ("weaker", "sed -i 1areturn tests/test_app.py", "test", "is a test, and is edited"),
        ("deleted", "rm tests/test_app.py", "test", "is deleted"),
        (
            "secret",
            &format!("printf '\\nkey = %s\\n' {token} >> src/app.txt"),
            "secret",
            "seems to hold a secret, at line 3",
        ),
    ] {
        let run = world.run(id, &AUTO, edit);
        assert_eq!(
            (text(&run["flags"][0]["kind"]), text(&run["stage"]), world.state_of(id)),
            (kind, "verified", json!("review")),
            "{id}"
        );
        assert_contains(text(&run["held_back"]), why);
    }
    assert_contains(world.checkrein(&["diff", "secret"]), &token);
    assert_contains(world.try_checkrein(&["apply", "shell"]).stderr, "flagged: .envrc");
    world.run("never", &["--apply", "never", "--check", "true"], "touch never");
    assert_eq!((world.state_of("never"), world.project.join("never").exists()), (json!("done"), false));
}

fn five_in_a_row_earn_an_automatic_apply_and_an_undo_loses_it(world: &World) {
    let run = |id: &str| world.run(id, &["--apply", "earned", "--check", "true"], "touch $CHECKREIN_TASK");
    for count in 0..5 {
        assert_contains(text(&run(&format!("early-{count}"))["held_back"]), &format!("{count} of 5"));
        world.checkrein(&["apply", &format!("early-{count}")]);
    }
    assert_eq!(run("trusted")["stage"], "confirmed");
    let other_role = world.run("other", &["--apply", "earned", "--check", "true", "--role", "careful"], "touch other");
    assert_contains(text(&other_role["held_back"]), "0 of 5");
    world.checkrein(&["undo", "trusted"]);
    assert_contains(text(&run("doubted")["held_back"]), "0 of 5");
}

fn a_chain_is_applied_automatically_in_its_order(world: &World) {
    world.add("first", &[], "echo 1 > first");
    let run = world.run("second", &[&AUTO[..], &["--after", "first"]].concat(), "cp first second");
    assert_contains(text(&run["held_back"]), "it comes after first");
    world.checkrein(&["apply", "first"]);
    assert_eq!((world.wait("second")["stage"].clone(), world.read("second")), (json!("confirmed"), "1\n".into()));
}

fn a_reviewers_objection_is_shown_and_stops_an_automatic_apply(world: &World) {
    let script = "if [ $CHECKREIN_ROLE = coder ]; then echo $CHECKREIN_TASK > $CHECKREIN_TASK.txt
                  elif echo \"$CHECKREIN_GOAL\" | grep -qx +sloppy; then checkrein agent report blocked --reason \"$(cat sloppy.txt) work\"
                  else checkrein agent report done --summary 'Reads well'; fi";
    let task = "apply = 'auto'\n[[check]]\nrun = 'true'\n[[check]]\nrun = 'false'\noptional = true\n[[check]]\nreview = 'reviewer'";
    world.add_file("sloppy", task, script);
    let run = world.wait("sloppy");
    assert_eq!(
        run["reviews"],
        json!([{ "name": "reviewer", "task": "review-sloppy-1", "approves": false, "words": "sloppy work" }])
    );
    assert_eq!((text(&run["verdict"]), world.state_of("sloppy")), ("verified", json!("review")));
    assert_contains(world.checkrein(&["show", "sloppy"]), "✗ reviewer (review-sloppy-1) objects: sloppy work");
    world.checkrein(&["apply", "sloppy"]);

    world.add_file("neat", task, script);
    assert_eq!((world.wait("neat")["stage"].clone(), world.read("neat.txt")), (json!("confirmed"), "neat\n".into()));
    world.write("task.toml", "command = 'true'\n[[check]]\nreview = 'reviwer'");
    assert_contains(world.expect_failure(2, &["add", "task.toml"]), "did you mean \"reviewer\"?");
}

fn a_reviewer_is_the_tasks_own_agent(world: &World) {
    let model = fake_agent::install(world, [Step::shell("echo made > made"), Step::Report]);
    model.script("Review the change below", [Step::Report]);
    fake_agent::add(world, "work", "[[check]]\nreview = 'reviewer'");
    let run = world.wait("work");
    assert_eq!((text(&run["verdict"]), &run["reviews"][0]["approves"]), ("unchecked", &json!(true)), "{run:#}");
    assert_contains(world.checkrein(&["events", "review-work-1", "--json"]), "+made");
}
