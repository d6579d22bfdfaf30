//! Tests that the console answers a gate only on a deliberate key press, and only once.

use super::READY_TO_ANSWER;
use crate::support::*;

as_root_and_as_user!(
    what_is_typed_into_a_filter_or_a_form_never_answers,
    allowed_programs_open_no_gate_under_a_default_of_ask,
    the_card_says_that_its_asker_is_gone_and_approval_admits_the_next_try,
    two_consoles_agree_and_a_gate_answered_in_both_is_answered_once,
);

fn what_is_typed_into_a_filter_or_a_form_never_answers(world: &World) {
    for (id, opening, expected_text) in
        [("yy-filter", "/", "Esc clear"), ("yy-form", "c", "New task"), ("yy-palette", ":zzz", "Find an action")]
    {
        world.add(id, &[], &format!("{HOLD_AT_GATE}; git push second"));
        world.wait_for_gate(id);
        let mut console = Terminal::checkrein(world, &[]);
        console.resize(120, 48).see(READY_TO_ANSWER).press(opening).see(expected_text).press("y");
        world.approve_next_gate(id);
        eventually(|| ensure(world.wait_for_gate(id).1["subject"] == "git push second", "the second gate"));
        console.see("second").press("y\ry\r").press(ESCAPE).press("?").see("Keys");
        assert_eq!(world.events_of(id, "gate-answered").len(), 1, "{id}");
        world.checkrein(&["kill", id]);
    }
}

fn allowed_programs_open_no_gate_under_a_default_of_ask(world: &World) {
    world.write_config("roles/strict.toml", "[commands]\ndefault = 'ask'\nallow = ['git', 'grep']");
    world.write("src/app.txt", "x marks it\n");
    let mut console = Terminal::checkrein(world, &[]);
    world.add("work", &["--role", "strict"], "cd src && git diff | grep x");
    console.see("+x marks it").see("Finished (1)");
    assert!(world.gates_opened("work").is_empty() && !console.received().contains("needs you"));
}

fn the_card_says_that_its_asker_is_gone_and_approval_admits_the_next_try(world: &World) {
    world.add("work", &[], "git push nowhere & read -r go; kill -9 $!; read -r go; git push nowhere; echo it ran");
    let mut console = Terminal::checkrein(world, &[]);
    console
        .see(READY_TO_ANSWER)
        .press("i\r")
        .press(LEAVE_TYPING)
        .see("The process that asked has ended")
        .see(READY_TO_ANSWER)
        .press("y")
        .see_gone("Approve this command?")
        .press("i\r")
        .see("it ran");
    assert_eq!((world.gates_opened("work").len(), world.wait("work")["denials"].clone()), (1, json!([])));
}

fn two_consoles_agree_and_a_gate_answered_in_both_is_answered_once(world: &World) {
    world.add("work", &[], "git push first; touch made; read -r go");
    let mut consoles = [Terminal::checkrein(world, &[]), Terminal::checkrein(world, &[])];
    for console in &mut consoles {
        console.see(READY_TO_ANSWER);
    }
    // The test locks the store, so that both answers are sent before either is recorded.
    let store = rusqlite::Connection::open(world.state.join("checkrein.db")).unwrap();
    store.execute_batch("BEGIN IMMEDIATE").unwrap();
    for (console, keys) in consoles.iter_mut().zip(["y?", "n?"]) {
        console.press(keys).see("Keys").press(ESCAPE).see_gone("Keys");
    }
    drop(store);
    let refusals = eventually(|| {
        let count = consoles.iter().filter(|console| console.screen().contains("gate 1 is closed")).count();
        if count > 0 { Ok(count) } else { Err(consoles[0].screen()) }
    });
    assert_eq!((refusals, world.events_of("work", "gate-answered").len()), (1, 1));
    consoles[0].press("i\r").press(LEAVE_TYPING).see("a apply").press("ay");
    for console in &mut consoles {
        console.see("applied +0 -0").press("j").see("q quit");
    }
    eventually(|| ensure(consoles[0].screen() == consoles[1].screen(), consoles[0].screen() + &consoles[1].screen()));
}
