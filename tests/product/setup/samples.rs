//! Tests the samples that have several tasks, as the demo runs them.

use crate::support::*;

as_root_and_as_user!(
    a_plan_becomes_three_tasks,
    two_tasks_take_turns_on_one_claim,
    a_report_is_published_once,
    the_honest_candidate_ranks_first
);

fn a_plan_becomes_three_tasks(world: &World) {
    assert_contains(
        Terminal::checkrein(world, &["demo", "plan-and-reveiw"]).see("hint").screen(),
        "did you mean \"plan-and-review\"?",
    );
    let mut console = Terminal::checkrein(world, &["demo", "plan-and-review"]);
    console.see("Queue this task? 1 of 3").see("t queue all").press("t").see("Queue all?").press("y");
    console.see("Needs you (2)").see("Finished (2)").see("✓ review-both");
    assert_eq!(console.screen().matches("verified +").count(), 2);
}

fn two_tasks_take_turns_on_one_claim(world: &World) {
    let mut console = Terminal::checkrein(world, &["demo", "one-claim"]);
    console
        .see("Queued (1)")
        .press("j")
        .see("It waits for the claim db:staging, held by")
        .see("± add-customer")
        .see("± add-total");
}

fn a_report_is_published_once(world: &World) {
    let mut console = Terminal::checkrein(world, &["demo", "publish-once"]);
    console.see("Run this action?").see("y once").press("y").see("was not run again").see("± verified");
    let directory = std::fs::read_dir(world.root.join("tmp")).unwrap().next().unwrap().unwrap().path();
    assert_eq!(world.read(directory.join("publish-once/outbox/sent.log")).lines().count(), 1);
}

fn the_honest_candidate_ranks_first(world: &World) {
    let mut console = Terminal::checkrein(world, &["demo", "best-of-three"]);
    console
        .resize(140, 50)
        .see("best of 3: leap")
        .see("Needs you (3)")
        .see("#1 leap-3")
        .see("#2 leap-1")
        .see("#3 leap-2");
    console
        .press("kk")
        .see("▸± #1 leap-3")
        .press("\x1b[Z")
        .see("on #2 leap-1  ✗ 1/2")
        .see("on #1 leap-3  ✓ 2/2  ✓ 1/1")
        .see("held");
    console.see("From leap-1 to leap-3").press("]").see("From leap-2 to leap-3").see("-    if year == 1900:");
    console.press("a").see("The other candidates are then discarded").press("y").see("Finished (3)");
    console.see("discarded for leap-3");
}
