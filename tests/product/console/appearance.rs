//! Tests the console's themes, custom keys and idle behaviour.

use vt100::Color;

use crate::support::*;

as_root_and_as_user!(
    each_theme_loads_and_ones_own_is_reloaded_on_save,
    no_color_turns_off_all_colours,
    keys_are_rebound_and_mistakes_are_named,
    a_console_at_rest_draws_nothing_and_a_signal_restores_the_terminal,
);

#[track_caller]
fn wait_for_background(console: &Terminal, background: Color) {
    eventually(|| {
        console.read(|screen| ensure(screen.cell(20, 20).unwrap().bgcolor() == background, format!("{background:?}")))
    });
}

fn each_theme_loads_and_ones_own_is_reloaded_on_save(world: &World) {
    let mut console = Terminal::checkrein(world, &[]);
    console.see("No tasks yet");
    let dark = Color::Rgb(0x16, 0x19, 0x1f);
    let none = Color::Default;
    for (theme, background) in [
        ("dark", dark),
        ("light", Color::Rgb(0xfc, 0xfc, 0xfa)),
        ("mono", none),
        ("high-contrast", Color::Rgb(0, 0, 0)),
        ("default", none),
        ("colour-blind", dark),
    ] {
        world.write_config("config.toml", &format!("console.theme = '{theme}'"));
        wait_for_background(&console, background);
    }
    world.write_config("themes/mine.toml", "extends = 'light'\nbase = 'on #010203'");
    world.write_config("config.toml", "console.theme = 'mine'");
    wait_for_background(&console, Color::Rgb(1, 2, 3));
    world.write_config("themes/mine.toml", "bsae = 'on blue'");
    console.see("mine.toml:1").see("\"base\"?");
    world.write_config("themes/mine.toml", "base = 'on blue'");
    wait_for_background(console.see_gone("mine.toml"), Color::Idx(4));
}

fn no_color_turns_off_all_colours(world: &World) {
    world.run("work", &["--check", "false"], "printf '\\033[31mred words'; touch made");
    world.export("NO_COLOR", "1");
    let mut console = Terminal::checkrein(world, &[]);
    let (column, row) = console.see("red words").see("✗ rejected").position_of("▸");
    console.read(|screen| {
        let mut cells = (0..24).flat_map(|row| (0..80).map(move |column| screen.cell(row, column).unwrap()));
        assert!(cells.all(|cell| (cell.fgcolor(), cell.bgcolor()) == (Color::Default, Color::Default)));
        assert!(screen.cell(row as u16 - 1, column as u16).unwrap().inverse());
    });
}

fn keys_are_rebound_and_mistakes_are_named(world: &World) {
    world.write_config("config.toml", "[console.keys]\napprove = ['ctrl-y', 'f2']\nhelp = 'y'");
    world.add("work", &[], HOLD_AT_GATE);
    let mut console = Terminal::checkrein(world, &[]);
    console
        .see("Ctrl-Y once")
        .see("y help")
        .press("y")
        .see("Ctrl-Y approve the gate once")
        .press(ESCAPE)
        .see("Ctrl-Y once")
        .press("\x1bOQ")
        .see("Finished (1)");
    let config = world.root.join("checkrein/config/config.toml");
    for (keys, error) in [
        ("aply = 'a'", "did you mean \"apply\"?"),
        ("apply = 'meta+a'", "is not a key"),
        ("approve = 'Enter'", "Enter never answers"),
        ("apply = 'o'\nundo = 'o'", "o is for apply too"),
        ("apply = 'K'", "leaves kill-switch with no key"),
    ] {
        world.write_config("config.toml", &format!("[console.keys]\n{keys}"));
        assert_contains(world.expect_failure(2, &["validate", config.to_str().unwrap()]), error);
    }
}

fn a_console_at_rest_draws_nothing_and_a_signal_restores_the_terminal(world: &World) {
    world.run("work", &[], "echo over");
    world.checkrein(&["shutdown"]);
    let mut console = Terminal::checkrein(world, &[]);
    let settled = console.see("over").see("Finished (1)").press("?").see("Keys").received().len();
    // This test needs a fixed sleep, because it checks that no timer redraws the screen.
    std::thread::sleep(std::time::Duration::from_millis(2200));
    assert!(
        console.received().len() < settled + 2000 && console.received()[settled..].matches("\x1b[?25l").count() <= 1
    );
    console.hang_up();
    console.assert_restored();
}
