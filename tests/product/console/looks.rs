//! Themes, keys of one's own, and manners.

use vt100::Color;

use crate::support::*;

as_root_and_as_user!(
    each_theme_loads_and_ones_own_is_reloaded_on_save,
    no_color_leaves_none,
    keys_are_rebound_and_slips_are_named,
    a_console_at_rest_draws_nothing_and_a_signal_restores_the_terminal,
);

#[track_caller]
fn see_ground(console: &Terminal, ground: Color) {
    eventually(|| {
        console.read(|screen| {
            (screen.cell(20, 20).unwrap().bgcolor() == ground).then_some(()).ok_or(format!("{ground:?}"))
        })
    });
}

fn each_theme_loads_and_ones_own_is_reloaded_on_save(world: &World) {
    let mut console = Terminal::checkrein(world, &[]);
    console.see("No tasks yet");
    let (night, none) = (Color::Rgb(0x16, 0x19, 0x1f), Color::Default);
    for (theme, ground) in [
        ("dark", night),
        ("light", Color::Rgb(0xfc, 0xfc, 0xfa)),
        ("mono", none),
        ("high-contrast", Color::Rgb(0, 0, 0)),
        ("default", none),
        ("colour-blind", night),
    ] {
        world.configure("config.toml", &format!("console.theme = '{theme}'"));
        see_ground(&console, ground);
    }
    world.configure("themes/mine.toml", "extends = 'light'\nbase = 'on #010203'");
    world.configure("config.toml", "console.theme = 'mine'");
    see_ground(&console, Color::Rgb(1, 2, 3));
    world.configure("themes/mine.toml", "bsae = 'on blue'");
    console.see("mine.toml:1").see("\"base\"?");
    world.configure("themes/mine.toml", "base = 'on blue'");
    see_ground(console.see_no("mine.toml"), Color::Idx(4));
}

fn no_color_leaves_none(world: &World) {
    world.run("work", &["--check", "false"], "printf '\\033[31mred words'; touch made");
    world.export("NO_COLOR", "1");
    let mut console = Terminal::checkrein(world, &[]);
    let (column, row) = console.see("red words").see("✗ rejected").place_of("▸");
    console.read(|screen| {
        let mut cells = (0..24).flat_map(|row| (0..80).map(move |column| screen.cell(row, column).unwrap()));
        assert!(cells.all(|cell| (cell.fgcolor(), cell.bgcolor()) == (Color::Default, Color::Default)));
        assert!(screen.cell(row as u16 - 1, column as u16).unwrap().inverse());
    });
}

fn keys_are_rebound_and_slips_are_named(world: &World) {
    world.configure("config.toml", "[console.keys]\napprove = ['ctrl-y', 'f2']\nhelp = 'y'");
    world.add("work", &[], HOLD);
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
    for (keys, slip) in [
        ("aply = 'a'", "did you mean \"apply\"?"),
        ("apply = 'meta+a'", "is not a key"),
        ("approve = 'Enter'", "Enter never answers"),
        ("apply = 'o'\nundo = 'o'", "o is for apply too"),
        ("apply = 'K'", "leaves kill-switch with no key"),
    ] {
        world.configure("config.toml", &format!("[console.keys]\n{keys}"));
        assert_has(world.refused(2, &["validate", config.to_str().unwrap()]), slip);
    }
}

fn a_console_at_rest_draws_nothing_and_a_signal_restores_the_terminal(world: &World) {
    world.run("work", &[], "echo over");
    world.checkrein(&["shutdown"]);
    let mut console = Terminal::checkrein(world, &[]);
    let settled = console.see("over").see("Finished (1)").press("?").see("Keys").received().len();
    // The one wait on time here: it is the absence of a clock that is looked for.
    std::thread::sleep(std::time::Duration::from_millis(2200));
    assert!(
        console.received().len() < settled + 2000 && console.received()[settled..].matches("\x1b[?25l").count() <= 1
    );
    console.hang_up();
    console.assert_restored();
}
