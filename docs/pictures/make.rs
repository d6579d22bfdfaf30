//! Takes the demo's tour in a real terminal, and saves some of its screens as SVG: `cargo test --test pictures`.

#[path = "../../tests/support/mod.rs"]
pub mod support;

use support::{ESCAPE, Terminal, World};
use vt100::{Cell, Color, Screen};

const CELL: (f32, f32) = (8.4, 17.0);
const MARGIN: f32 = 12.0;

fn main() {
    let world = World::new(env!("CARGO_BIN_EXE_checkrein").into());
    world.configure("config.toml", "console.theme = 'dark'");
    let mut console = Terminal::checkrein(&world, &["demo"]);
    console.resize(110, 26).see("Finished (3)").see("Needs you (2)");
    console.take_tour(|console, hint| {
        if hint.contains("is held for you") {
            save(console.see("y once"), "gate");
        } else if hint.contains("waits as a change") {
            console.press("\r").see("▌[ ] README.md");
            let (column, row) = console.press("]").see("▌[ ] shop/total.py").place_of("return");
            let colour = |screen: &Screen, column: usize| screen.cell(row as u16 - 1, column as u16).map(Cell::fgcolor);
            support::eventually(|| {
                console
                    .read(|screen| colour(screen, column) != colour(screen, column - 2))
                    .then_some(())
                    .ok_or("its colours".into())
            });
            save(console, "review");
            console.press(ESCAPE).see("Needs you");
        } else if hint.contains("found otherwise") {
            save(console.see("✗ denied"), "rejected");
        }
    });
}

fn save(console: &Terminal, name: &str) {
    std::fs::write(format!("{}/docs/pictures/{name}.svg", env!("CARGO_MANIFEST_DIR")), console.read(picture)).unwrap();
}

fn colour(colour: Color) -> String {
    const PALETTE: [&str; 8] = ["#16191f", "#ff7b82", "#6fd08c", "#e6c06a", "#6cb6ff", "#d2a0ff", "#6fd0d0", "#d4d8e0"];
    match colour {
        Color::Rgb(red, green, blue) => format!("#{red:02x}{green:02x}{blue:02x}"),
        Color::Idx(index) => PALETTE[usize::from(index % 8)].into(),
        Color::Default => PALETTE[7].into(),
    }
}

/// Lines are drawn, and each word is given its width, so that it does not matter which font a reader has.
fn picture(screen: &Screen) -> String {
    let (rows, columns): (u16, u16) = (screen.size().0.into(), screen.size().1.into());
    let (width, height) = (f32::from(columns) * CELL.0 + 2.0 * MARGIN, f32::from(rows) * CELL.1 + 2.0 * MARGIN);
    let (mut grounds, mut words) = (String::new(), String::new());
    for row in 0..rows {
        let cells: Vec<(u16, &Cell)> =
            (0..columns).filter_map(|column| Some((column, screen.cell(row, column)?))).collect();
        let (left, top) = (|column: u16| MARGIN + f32::from(column) * CELL.0, MARGIN + f32::from(row) * CELL.1);
        for run in cells
            .chunk_by(|(_, a), (_, b)| a.bgcolor() == b.bgcolor())
            .filter(|run| colour(run[0].1.bgcolor()) != "#16191f")
        {
            grounds += &format!(
                r#"<rect x="{:.1}" y="{top}" width="{:.1}" height="{}" fill="{}"/>"#,
                left(run[0].0),
                run.len() as f32 * CELL.0,
                CELL.1,
                colour(run[0].1.bgcolor())
            );
        }
        let is_letter = |cell: &Cell| cell.contents().is_ascii() && !cell.contents().trim().is_empty();
        let joins = |a: &Cell, b: &Cell| {
            (a.fgcolor(), a.bold()) == (b.fgcolor(), b.bold())
                && ((is_letter(a) && is_letter(b)) || [a.contents(), b.contents()] == ["─"; 2])
        };
        for run in cells.chunk_by(|(_, a), (_, b)| joins(a, b)).filter(|run| !run[0].1.contents().trim().is_empty()) {
            let (x, span, first, ink) =
                (left(run[0].0), run.len() as f32 * CELL.0, run[0].1, colour(run[0].1.fgcolor()));
            let text: String = run.iter().map(|(_, cell)| cell.contents()).collect();
            words += &match arms(first.contents()) {
                Some([up, down, back, on]) => {
                    let (middle, level) = (x + CELL.0 / 2.0, top + CELL.1 / 2.0);
                    let (from, to) = (if back { x } else { middle }, if on { x + span } else { middle });
                    let (high, low) = (if up { top } else { level }, if down { top + CELL.1 } else { level });
                    format!(r#"<path d="M{from:.1} {level}H{to:.1}M{middle:.1} {high}V{low}" stroke="{ink}"/>"#)
                }
                None => {
                    let (text, weight) = (
                        text.replace('&', "&amp;").replace('<', "&lt;"),
                        if first.bold() { r#" font-weight="bold""# } else { "" },
                    );
                    format!(
                        r#"<text x="{x:.1}" y="{}" textLength="{span:.1}" fill="{ink}"{weight}>{text}</text>"#,
                        top + 13.0
                    )
                }
            };
        }
        words.push('\n');
    }
    let frame = format!(
        r#"xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" font-family="DejaVu Sans Mono,Menlo,Consolas,monospace" font-size="14""#
    );
    format!("<svg {frame}>\n<rect width=\"100%\" height=\"100%\" rx=\"8\" fill=\"#16191f\"/>{grounds}\n{words}</svg>\n")
}

/// Up, down, left and right.
fn arms(symbol: &str) -> Option<[bool; 4]> {
    let place = "─│┃┌┐└┘├┤".chars().position(|known| symbol.starts_with(known))?;
    let ways = ["lr", "ud", "ud", "dr", "dl", "ur", "ul", "udr", "udl"][place];
    Some(['u', 'd', 'l', 'r'].map(|way| ways.contains(way)))
}
