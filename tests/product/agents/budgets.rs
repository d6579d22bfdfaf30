//! Tests the budgets for model calls, tokens, cost and repeated failures.

use crate::agents::fake_agent;
use crate::support::*;

as_root_and_as_user!(
    a_spent_budget_ends_the_run,
    an_unknown_price_is_not_zero,
    the_same_failure_over_and_over_is_a_loop
);

/// Returns a script of more steps than any budget in these tests allows.
fn many_edits() -> impl Iterator<Item = Step> {
    (0..50).map(|number| Step::Shell(format!("echo {number} > made.txt")))
}

fn a_spent_budget_ends_the_run(world: &World) {
    let model = fake_agent::install(world, []);
    // Each call reads about 1,150 tokens, and costs about $0.002.
    for (key, limit, calls) in [("model_calls", "3", 3), ("tokens", "'2k'", 2), ("cost", "0.001", 1)] {
        model.script("", many_edits());
        fake_agent::add(world, key, &format!("attempts = 2\n[budget]\n{key} = {limit}"));
        let run = world.wait(key);
        assert_eq!(
            (text(&run["ending"]), &run["usage"]["model_calls"], text(&run["stage"])),
            ("over-budget", &json!(calls), "candidate")
        );
        assert_contains(text(&run["reason"]), &format!("it used up budget.{key}"));
        assert_contains(world.checkrein(&["log", key]), "402 ");
        assert_eq!((text(&run["id"]), world.state_of(key)), (&*format!("{key}.1"), json!("failed")));
    }
    assert_eq!(model.turns().len(), 6);

    let ignores_refusals = format!(
        "while :; do {} sleep 0.1; done",
        fake_agent::post("/v1/chat/completions", &fake_agent::message("gpt-4o", false))
    );
    world.add_file("deaf", "provider = 'openai'\n[budget]\nmodel_calls = 1", &ignores_refusals);
    assert_eq!(world.wait("deaf")["ending"], "over-budget");

    model.script("", [Step::shell("touch made.txt"), Step::Report]);
    fake_agent::add(world, "reported", "[budget]\nmodel_calls = 2\n[[deliver]]\npath = 'made.txt'");
    assert_eq!(world.wait("reported")["verdict"], "verified");
}

fn an_unknown_price_is_not_zero(world: &World) {
    let model = fake_agent::install(world, []);
    fake_agent::add(world, "unpriced", "model = 'novel'");
    assert_eq!(world.wait("unpriced")["usage"]["cost"], Value::Null);
    assert_contains(world.checkrein(&["show", "unpriced"]), "cost unknown");
    fake_agent::add(world, "capped", "model = 'novel'\n[budget]\ncost = 5");
    assert_contains(
        text(&world.wait("capped")["reason"]),
        "the price of novel is unknown; in config.toml add [prices.\"novel\"]",
    );

    world.append_config("[prices]\nnovel = { input = 0, output = 1e6 }\ngpt-4o = { input = 0, output = 0 }");
    world.checkrein(&["retry", "capped"]);
    assert_eq!(world.wait("capped")["usage"]["cost"], 26.0);
    fake_agent::add(world, "free", "");
    assert_eq!(world.wait("free")["usage"]["cost"], 0.0);
    assert_eq!(model.turns().len(), 3);
}

fn the_same_failure_over_and_over_is_a_loop(world: &World) {
    let model = fake_agent::install(world, vec![Step::shell("cat missing.txt"); 50]);
    fake_agent::add(world, "stuck", "[budget]\nrepeats = 3");
    let run = world.wait("stuck");
    assert_eq!((text(&run["ending"]), model.turns().len()), ("looping", 3));
    assert_contains(text(&run["reason"]), "failed 3 times, which is budget.repeats: bash cat missing.txt");

    model
        .script("", many_edits().take(5).flat_map(|edit| [edit, Step::shell("cat missing.txt")]).chain([Step::Report]));
    fake_agent::add(world, "trying", "[budget]\nrepeats = 3");
    assert_eq!(world.wait("trying")["ending"], "done");
}
