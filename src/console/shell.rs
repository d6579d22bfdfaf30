//! Shows the user's shell in a sandbox on the whole screen. Its output goes through a terminal emulator, so only screen
//! cells reach the real terminal.

use std::io::stdout;
use std::mem::ManuallyDrop;
use std::time::Duration;

use crossterm::event::{Event, EventStream, KeyEventKind};
use futures_util::StreamExt;
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::layout::Rect;
use ratatui::text::Span;

use super::tty::{ShutdownSignals, Tty};
use super::ui_config::UiConfig;
use super::view::{screen, wrap};
use crate::domain::run::Run;
use crate::domain::task::Task;
use crate::engine::Engine;
use crate::error::{ErrorContext, Result};
use crate::terminal::keys;
use crate::terminal::screen::TerminalSize;

/// The shortest time between two redraws for new output.
const MIN_FRAME_INTERVAL: Duration = Duration::from_millis(10);

/// Runs the shell until it exits, and returns its exit status. Returns `None` if checkrein was signalled to quit or
/// lost its terminal.
pub fn open(engine: &Engine, task: &Task, run: &Run) -> Result<Option<u8>> {
    let shell = engine.open_shell(task, run)?;
    let theme = UiConfig::load(engine.paths()).unwrap_or_default().theme;
    let screen = &shell.terminal.screen;
    let wait_for_exit = shell.start()?;
    let id = task.run_id(run.number);
    let title = if shell.is_beside_the_agent() {
        format!(" {id}: beside the agent. What you write joins its change; exit leaves")
    } else {
        let remark = shell.remark.as_deref().unwrap_or("a throwaway shell");
        format!(" {id}: {remark}. Nothing here is kept; exit leaves")
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().cannot("start the shell")?;
    // The terminal is never dropped, because its destructor would panic after a hang-up. `Tty` restores it instead.
    let mut terminal = ManuallyDrop::new(Terminal::new(CrosstermBackend::new(stdout())).cannot("open the terminal")?);
    let _tty = Tty::take_over(false).cannot("take over the terminal")?;
    let status = runtime.block_on(async {
        let mut ended = tokio::task::spawn_blocking(wait_for_exit);
        let mut events = EventStream::new();
        let mut changes = screen.subscribe();
        let mut shutdown = ShutdownSignals::listen().cannot("start the shell")?;
        loop {
            let shown = screen.frame(0, "");
            let drawn = terminal.draw(|frame| {
                let above = Rect { height: frame.area().height.saturating_sub(1), ..frame.area() };
                screen.resize(TerminalSize { columns: above.width, rows: above.height });
                screen::draw(frame, above, &shown, 0, true, &theme);
                let line = Span::styled(wrap::fit(&title, above.width.into()), theme.selected);
                frame.render_widget(line, Rect { y: above.bottom(), height: 1, ..above }.intersection(frame.area()));
            });
            drawn.cannot("use the terminal")?;
            tokio::select! {
                        () = shutdown.wait() => return Ok(None),
                        status = &mut ended => return status.cannot("wait for the shell")?.map(Some),
                        _ = changes.changed() => tokio::time::sleep(MIN_FRAME_INTERVAL).await,
                        event = events.next() => match event.transpose().cannot("use the terminal")? {
                            Some(Event::Key(key)) if key.kind != KeyEventKind::Release => {
            screen.send_input(keys::encode(key, shown.modes))
                            }
                            Some(Event::Paste(pasted)) => screen.send_input(keys::encode_paste(&pasted, shown.modes)),
                            Some(_) => {}
                            None => return Ok(None),
                        },
                    }
        }
    });
    runtime.shutdown_background();
    status
}
