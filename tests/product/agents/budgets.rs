//! Budgets on calls, tokens, cost and repeats.

use crate::agents::toy;
use crate::support::*;

as_root_and_as_user!(
    a_spent_budget_ends_the_run,
    an_unknown_price_is_not_zero,
    the_same_failure_over_and_over_is_a_loop
);

fn busy() -> impl Iterator<Item = Step> {
    (0..50).map(|number| Step::Shell(format!("echo {number} > made.txt")))
}

fn a_spent_budget_ends_the_run(world: &World) {
    let model = toy::install(world, []);
    // A call reads some 1,150 tokens, and costs some $0.002.
    for (key, limit, calls) in [("model_calls", "3", 3), ("tokens", "'2k'", 2), ("cost", "0.001", 1)] {
        model.script("", busy());
        toy::add(world, key, &format!("attempts = 2\n[budget]\n{key} = {limit}"));
        let run = world.wait(key);
        assert_eq!(
            (text(&run["ending"]), &run["usage"]["model_calls"], text(&run["stage"])),
            ("over-budget", &json!(calls), "candidate")
        );
        assert_has(text(&run["reason"]), &format!("it used up budget.{key}"));
        assert_has(world.checkrein(&["log", key]), "402 ");
        assert_eq!((text(&run["id"]), world.state_of(key)), (&*format!("{key}.1"), json!("failed")));
    }
    assert_eq!(model.turns().len(), 6);

    let deaf =
        format!("while :; do {} sleep 0.1; done", toy::post("/v1/chat/completions", &toy::message("gpt-4o", false)));
    world.add_file("deaf", "provider = 'openai'\n[budget]\nmodel_calls = 1", &deaf);
    assert_eq!(world.wait("deaf")["ending"], "over-budget");

    model.script("", [Step::shell("touch made.txt"), Step::Report]);
    toy::add(world, "reported", "[budget]\nmodel_calls = 2\n[[deliver]]\npath = 'made.txt'");
    assert_eq!(world.wait("reported")["verdict"], "verified");
}

fn an_unknown_price_is_not_zero(world: &World) {
    let model = toy::install(world, []);
    toy::add(world, "unpriced", "model = 'novel'");
    assert_eq!(world.wait("unpriced")["usage"]["cost"], Value::Null);
    assert_has(world.checkrein(&["show", "unpriced"]), "cost unknown");
    toy::add(world, "capped", "model = 'novel'\n[budget]\ncost = 5");
    assert_has(
        text(&world.wait("capped")["reason"]),
        "the price of novel is unknown; in config.toml add [prices.\"novel\"]",
    );

    world.configure_more("[prices]\nnovel = { input = 0, output = 1e6 }\ngpt-4o = { input = 0, output = 0 }");
    world.checkrein(&["retry", "capped"]);
    assert_eq!(world.wait("capped")["usage"]["cost"], 26.0);
    toy::add(world, "free", "");
    assert_eq!(world.wait("free")["usage"]["cost"], 0.0);
    assert_eq!(model.turns().len(), 3);
}

fn the_same_failure_over_and_over_is_a_loop(world: &World) {
    let model = toy::install(world, vec![Step::shell("cat missing.txt"); 50]);
    toy::add(world, "stuck", "[budget]\nrepeats = 3");
    let run = world.wait("stuck");
    assert_eq!((text(&run["ending"]), model.turns().len()), ("looping", 3));
    assert_has(text(&run["reason"]), "failed 3 times, which is budget.repeats: bash cat missing.txt");

    model.script("", busy().take(5).flat_map(|edit| [edit, Step::shell("cat missing.txt")]).chain([Step::Report]));
    toy::add(world, "trying", "[budget]\nrepeats = 3");
    assert_eq!(world.wait("trying")["ending"], "done");
}
