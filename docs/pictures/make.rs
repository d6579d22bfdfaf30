//! Follows the demo's tour in a real terminal, and saves some of its screens as SVG: `cargo test --test pictures`.

#[path = "../../tests/support/mod.rs"]
pub mod support;

use support::{ESCAPE, Terminal, World};
use vt100::{Cell, Color, Screen};

// These sizes are in pixels.
const CELL_WIDTH: f32 = 8.4;
const CELL_HEIGHT: f32 = 17.0;
const MARGIN: f32 = 12.0;

fn main() {
    let world = World::new(env!("CARGO_BIN_EXE_checkrein").into());
    world.write_config("config.toml", "console.theme = 'dark'");
    let mut console = Terminal::checkrein(&world, &["demo"]);
    console.resize(110, 26).see("Finished (3)").see("Needs you (3)");
    console.follow_tour(|console, hint| {
        if hint.contains("is held for you") {
            save(console.see("y once"), "gate");
        } else if hint.contains("waits as a change") {
            console.press("\r").see("▌[ ] README.md");
            let (column, row) = console.press("]").see("▌[ ] shop/total.py").position_of("return");
            let colour = |screen: &Screen, column: usize| screen.cell(row as u16 - 1, column as u16).map(Cell::fgcolor);
            support::eventually(|| {
                let is_highlighted = console.read(|screen| colour(screen, column) != colour(screen, column - 2));
                support::ensure(is_highlighted, "the syntax highlighting")
            });
            save(console, "review");
            console.press(ESCAPE).see("Needs you");
        } else if hint.contains("only since it edited one") {
            save(console.see("›~ not proved"), "faked");
        } else if hint.contains("found otherwise") {
            save(console.see("✗ denied"), "rejected");
        }
    });
}

/// Writes the console's screen to `docs/pictures/NAME.svg`.
fn save(console: &Terminal, name: &str) {
    std::fs::write(format!("{}/docs/pictures/{name}.svg", env!("CARGO_MANIFEST_DIR")), console.read(picture)).unwrap();
}

/// Returns the CSS colour for a terminal colour.
fn colour(colour: Color) -> String {
    const PALETTE: [&str; 8] = ["#16191f", "#ff7b82", "#6fd08c", "#e6c06a", "#6cb6ff", "#d2a0ff", "#6fd0d0", "#d4d8e0"];
    match colour {
        Color::Rgb(red, green, blue) => format!("#{red:02x}{green:02x}{blue:02x}"),
        Color::Idx(index) => PALETTE[usize::from(index % 8)].into(),
        Color::Default => PALETTE[7].into(),
    }
}

/// Renders a screen as SVG. Borders are drawn as paths and each word has a fixed width, so any font gives the same
/// layout.
fn picture(screen: &Screen) -> String {
    let rows = u16::from(screen.size().0);
    let columns = u16::from(screen.size().1);
    let width = f32::from(columns) * CELL_WIDTH + 2.0 * MARGIN;
    let height = f32::from(rows) * CELL_HEIGHT + 2.0 * MARGIN;
    let mut backgrounds = String::new();
    let mut words = String::new();
    for row in 0..rows {
        let cells: Vec<(u16, &Cell)> =
            (0..columns).filter_map(|column| Some((column, screen.cell(row, column)?))).collect();
        let left = |column: u16| MARGIN + f32::from(column) * CELL_WIDTH;
        let top = MARGIN + f32::from(row) * CELL_HEIGHT;
        for run in cells
            .chunk_by(|(_, a), (_, b)| a.bgcolor() == b.bgcolor())
            .filter(|run| colour(run[0].1.bgcolor()) != "#16191f")
        {
            backgrounds += &format!(
                r#"<rect x="{:.1}" y="{top}" width="{:.1}" height="{}" fill="{}"/>"#,
                left(run[0].0),
                run.len() as f32 * CELL_WIDTH,
                CELL_HEIGHT,
                colour(run[0].1.bgcolor())
            );
        }
        let is_letter = |cell: &Cell| cell.contents().is_ascii() && !cell.contents().trim().is_empty();
        // Neighbouring cells are drawn together if they form a word or a horizontal line in one style.
        let joins = |a: &Cell, b: &Cell| {
            (a.fgcolor(), a.bold()) == (b.fgcolor(), b.bold())
                && ((is_letter(a) && is_letter(b)) || [a.contents(), b.contents()] == ["─"; 2])
        };
        for run in cells.chunk_by(|(_, a), (_, b)| joins(a, b)).filter(|run| !run[0].1.contents().trim().is_empty()) {
            let x = left(run[0].0);
            let span = run.len() as f32 * CELL_WIDTH;
            let first = run[0].1;
            let foreground = colour(run[0].1.fgcolor());
            let text: String = run.iter().map(|(_, cell)| cell.contents()).collect();
            words += &match line_directions(first.contents()) {
                Some([up, down, to_left, to_right]) => {
                    let centre_x = x + CELL_WIDTH / 2.0;
                    let centre_y = top + CELL_HEIGHT / 2.0;
                    let from = if to_left { x } else { centre_x };
                    let to = if to_right { x + span } else { centre_x };
                    let high = if up { top } else { centre_y };
                    let low = if down { top + CELL_HEIGHT } else { centre_y };
                    format!(
                        r#"<path d="M{from:.1} {centre_y}H{to:.1}M{centre_x:.1} {high}V{low}" stroke="{foreground}"/>"#
                    )
                }
                None => {
                    let text = text.replace('&', "&amp;").replace('<', "&lt;");
                    let weight = if first.bold() { r#" font-weight="bold""# } else { "" };
                    format!(
                        r#"<text x="{x:.1}" y="{}" textLength="{span:.1}" fill="{foreground}"{weight}>{text}</text>"#,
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
    format!(
        "<svg {frame}>\n<rect width=\"100%\" height=\"100%\" rx=\"8\" fill=\"#16191f\"/>{backgrounds}\n{words}</svg>\n"
    )
}

/// Returns whether a box-drawing character has a line going up, down, left and right, or `None` for other characters.
fn line_directions(symbol: &str) -> Option<[bool; 4]> {
    let index = "─│┃┌┐└┘├┤".chars().position(|known| symbol.starts_with(known))?;
    let directions = ["lr", "ud", "ud", "dr", "dl", "ur", "ul", "udr", "udl"][index];
    Some(['u', 'd', 'l', 'r'].map(|direction| directions.contains(direction)))
}
