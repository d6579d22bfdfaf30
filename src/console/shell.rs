//! The developer's shell in a sandbox, on the whole screen. It reaches the real terminal only as cells.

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

const FRAME_GAP: Duration = Duration::from_millis(10);

/// Gives the shell's exit status, or none if checkrein itself was told to leave.
pub fn open(engine: &Engine, task: &Task, run: &Run) -> Result<Option<u8>> {
    let (shell, theme) = (engine.open_shell(task, run)?, UiConfig::load(engine.paths()).unwrap_or_default().theme);
    let (screen, wait) = (&shell.terminal.screen, shell.start()?);
    let title = match (task.run_id(run.number), shell.remark.as_deref().unwrap_or("a throwaway shell")) {
        (id, _) if shell.is_beside_the_agent() => {
            format!(" {id}: beside the agent. What you write joins its change; exit leaves")
        }
        (id, remark) => format!(" {id}: {remark}. Nothing here is kept; exit leaves"),
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().cannot("start the shell")?;
    // Its destructor would panic on a terminal that has hung up, and `Tty` does that work.
    let mut terminal = ManuallyDrop::new(Terminal::new(CrosstermBackend::new(stdout())).cannot("open the terminal")?);
    let _tty = Tty::take(false).cannot("take over the terminal")?;
    let status = runtime.block_on(async {
        let (mut ended, mut events, mut changes) = (tokio::task::spawn_blocking(wait), EventStream::new(), screen.subscribe());
        let mut dismissal = ShutdownSignals::listen().cannot("start the shell")?;
loop { let shown = screen.frame(0, "");
            let drawn = terminal.draw(|frame| {
                let above = Rect { height: frame.area().height.saturating_sub(1), ..frame.area() };
                screen.resize(TerminalSize { columns: above.width, rows: above.height });
                screen::draw(frame, above, &shown, 0, true, &theme);
                let line = Span::styled(wrap::fit(&title, above.width.into()), theme.selected);
                frame.render_widget(line, Rect { y: above.bottom(), height: 1, ..above }.intersection(frame.area()));
            });
            drawn.cannot("use the terminal")?;
            tokio::select! {
                () = dismissal.wait() => return Ok(None),
                status = &mut ended => return status.cannot("wait for the shell")?.map(Some),
                _ = changes.changed() => tokio::time::sleep(FRAME_GAP).await,
                event = events.next() => match event.transpose().cannot("use the terminal")? {
                    Some(Event::Key(key)) if key.kind != KeyEventKind::Release => screen.send_input(keys::encode(key, shown.modes)),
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
