//! Compares each screen with a stored snapshot. `INSTA_UPDATE=always cargo test --lib` updates the snapshots.

use std::time::Duration;

use crossterm::event::KeyCode;

use super::fixture::TestConsole;

/// The name of each screen, and the keys that lead to it.
const SCREENS: [(&str, &str); 19] = [
    ("tasks", ""),
    ("activity", "j\t\r"),
    ("replay", "j\t\rjjjj\r"),
    ("diff", "j\t\t"),
    ("review", "j\t\t\r jmToo clever\r"),
    ("side-by-side", "j\t\t\rv"),
    ("checks", "jjjj\t\t\t"),
    ("task", "\t\t\t\t"),
    ("attached", "z"),
    ("grid", "2"),
    ("claims", "3"),
    ("roles", "4"),
    ("history", "5"),
    ("comparison", "5 j "),
    ("stats", "6"),
    ("form", "cFix it"),
    ("palette", "j:app"),
    ("help", "?"),
    ("filter", "/port"),
];

#[test]
fn each_screen_matches_its_snapshot() {
    for ((name, keys), (columns, rows)) in
        SCREENS.into_iter().flat_map(|screen| [(screen, (80, 24)), (screen, (160, 48))])
    {
        let mut console = TestConsole::new("");
        for key in keys.chars() {
            console.draw(columns, rows);
            console.press(
                match key {
                    '\t' => KeyCode::Tab,
                    '\r' => KeyCode::Enter,
                    key => KeyCode::Char(key),
                },
                Duration::ZERO,
            );
        }
        console.draw(columns, rows);
        console.clock += Duration::from_secs(1);
        let screen = console.draw(columns, rows).to_string();
        let screen: Vec<_> =
            screen.lines().map(|line| line.split(" Hidden by").next().unwrap().trim_matches('"').trim_end()).collect();
        insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(format!("{name}-{columns}x{rows}"), screen.join("\n"));
            });
    }
}
