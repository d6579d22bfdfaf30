//! The one table of console actions, which drives the keys, the footer, the help and the palette.

use super::state::View;

/// Something that the user can do in the console, with a key, the palette or a click. [`ACTION_TABLE`] describes each
/// one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ConsoleAction {
    Show(View),
    Down,
    Up,
    NextNeedingUser,
    NextGroup,
    PreviousGroup,
    NextTab,
    PreviousTab,
    Open,
    Back,
    PageDown,
    PageUp,
    Top,
    Bottom,
    Filter,
    FullScreen,
    EarlierRun,
    LaterRun,
    ApproveOnce,
    ApproveForRun,
    ApproveAlways,
    Deny,
    DenyWithReason,
    New,
    OpenAgent,
    PickAgent,
    Type,
    Sync,
    AutoSync,
    Port,
    TakeOver,
    Apply,
    MarkTask,
    Land,
    Branch,
    Edit,
    Force,
    Discard,
    Undo,
    Retry,
    Feedback,
    Verify,
    Resolve,
    Pause,
    Kill,
    Shell,
    Export,
    Audit,
    Copy,
    NextFile,
    PreviousFile,
    MarkHunk,
    MarkFile,
    Comment,
    Split,
    NextFinding,
    PreviousFinding,
    FollowFinding,
    NextCandidate,
    PreviousCandidate,
    Play,
    Rewind,
    Forward,
    Faster,
    Slower,
    Compare,
    KillSwitch,
    PauseAll,
    ResumeAll,
    Shutdown,
    Palette,
    Help,
    Suspend,
    Quit,
}

/// The part of the console in which a key triggers an action. A binding for a specific part wins over one for
/// `Anywhere`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyContext {
    Anywhere,
    Diff,
    Checks,
    Group,
    Terminal,
    History,
}

/// One row of the action table.
pub struct KeyBinding {
    pub action: ConsoleAction,
    /// The action's name under `[console.keys]` in config.toml, and in the palette.
    pub name: &'static str,
    /// The default keys, separated by spaces.
    pub keys: &'static str,
    pub key_context: KeyContext,
    /// The short text beside the key in the footer and on a gate's card.
    pub label: &'static str,
    /// The description in the help and the palette.
    pub help: &'static str,
}

const fn bind(
    action: ConsoleAction,
    name: &'static str,
    keys: &'static str,
    key_context: KeyContext,
    label: &'static str,
    help: &'static str,
) -> KeyBinding {
    KeyBinding { action, name, keys, key_context, label, help }
}

/// Every action, under the headings of the help.
#[rustfmt::skip]
pub static ACTION_TABLE: [(&str, &[KeyBinding]); 10] = {
    use {ConsoleAction::*, KeyContext::{Anywhere, Checks, Diff, Group, History, Terminal}};
    [
        ("Moving", &[
            bind(Down, "down", "j down", Anywhere, "down", "next row, or scroll"),
            bind(Up, "up", "k up", Anywhere, "up", "previous row, or scroll"),
            bind(NextNeedingUser, "next-need", "g", Anywhere, "needs you", "next thing that needs you"),
            bind(NextGroup, "next-group", "}", Anywhere, "next group", "next group of tasks"),
            bind(PreviousGroup, "previous-group", "{", Anywhere, "previous group", "previous group of tasks"),
            bind(NextTab, "next-tab", "tab right", Anywhere, "next tab", "next tab"),
            bind(PreviousTab, "previous-tab", "shift-tab left", Anywhere, "previous tab", "previous tab"),
            bind(Open, "open", "enter", Anywhere, "open", "open what is selected"),
            bind(Back, "back", "esc", Anywhere, "back", "go back, or clear a filter"),
            bind(PageDown, "page-down", "pgdn space", Anywhere, "more", "scroll down a page"),
            bind(PageUp, "page-up", "pgup", Anywhere, "page up", "scroll up a page"),
            bind(Top, "top", "home", Anywhere, "top", "go to the top"),
            bind(Bottom, "bottom", "end G", Anywhere, "end", "go to the end"),
            bind(Filter, "filter", "/", Anywhere, "filter", "filter, or search when open"),
            bind(FullScreen, "full-screen", "z", Anywhere, "full screen", "show only the terminal"),
            bind(EarlierRun, "earlier-run", "<", Anywhere, "earlier run", "the task's earlier run"),
            bind(LaterRun, "later-run", ">", Anywhere, "later run", "the task's later run"),
        ]),
        ("A gate", &[
            bind(ApproveOnce, "approve", "y", Anywhere, "once", "approve the gate once"),
            bind(ApproveForRun, "approve-run", "t", Anywhere, "this run", "approve its rule for this run"),
            bind(ApproveAlways, "approve-always", "A", Anywhere, "always", "approve its rule always"),
            bind(Deny, "deny", "n", Anywhere, "deny", "deny the gate"),
            bind(DenyWithReason, "deny-why", "N", Anywhere, "say why", "deny it and say why"),
        ]),
        ("A task", &[
            bind(New, "new", "c", Anywhere, "new task", "add a new task"),
            bind(OpenAgent, "open-agent", "o", Anywhere, "open agent", "open an agent, now"),
            bind(PickAgent, "pick-agent", "O", Anywhere, "choose agent", "choose an agent to open"),
            bind(Type, "type", "i", Anywhere, "type", "type into it, or message it"),
            bind(Apply, "apply", "a", Anywhere, "apply", "apply it, or what is marked"),
            bind(MarkTask, "mark-task", "M", Anywhere, "mark", "mark the task to land"),
            bind(Land, "land", "L", Anywhere, "land", "land the marked tasks, or all"),
            bind(Branch, "branch", "b", Anywhere, "branch", "put it on a branch, and push"),
            bind(Force, "force", "!", Anywhere, "force", "apply it by force, unchecked"),
            bind(Discard, "discard", "d", Anywhere, "discard", "discard the change"),
            bind(Undo, "undo", "u", Anywhere, "undo", "undo the apply"),
            bind(Retry, "retry", "r", Anywhere, "retry", "retry it, with a message"),
            bind(Feedback, "feedback", "F", Anywhere, "feedback", "retry with the PR's feedback"),
            bind(Verify, "verify", "T", Anywhere, "verify", "run its checks again"),
            bind(Resolve, "resolve", "s", Anywhere, "resolve", "resolve conflicts or an action"),
            bind(Pause, "pause", "p", Anywhere, "pause", "pause or resume the run"),
            bind(Kill, "kill", "x", Anywhere, "kill", "kill or cancel the task"),
            bind(Shell, "shell", "S", Anywhere, "shell", "open a shell on its files"),
            bind(Export, "export", "E", Anywhere, "export", "export its evidence"),
            bind(Audit, "audit", "V", Anywhere, "audit", "audit its evidence"),
            bind(Copy, "copy", "C", Anywhere, "copy", "copy what is shown"),
        ]),
        ("Beside an agent", &[
            bind(Sync, "sync", "U", Anywhere, "sync", "merge your files into its own"),
            bind(AutoSync, "auto-sync", "", Anywhere, "auto sync", "sync whenever it waits, or not"),
            bind(Port, "port", "w", Anywhere, "publish", "publish a port, or close it"),
            bind(TakeOver, "take-over", "I", Anywhere, "take over", "go on in the agent's own TUI"),
        ]),
        ("A diff", &[
            bind(NextFile, "next-file", "]", Diff, "next file", "next file"),
            bind(PreviousFile, "previous-file", "[", Diff, "previous file", "previous file"),
            bind(MarkHunk, "mark-hunk", "space", Diff, "mark", "mark the hunk to apply"),
            bind(MarkFile, "mark-file", "f", Diff, "mark file", "mark the file to apply"),
            bind(Comment, "comment", "m", Diff, "comment", "comment on the hunk"),
            bind(Edit, "edit", "e", Diff, "edit", "edit the file, and check again"),
            bind(Split, "side-by-side", "v", Diff, "side by side", "side by side, or unified"),
        ]),
        ("The checks", &[
            bind(FollowFinding, "follow-finding", "f", Checks, "go to it", "go to its output or hunk"),
            bind(NextFinding, "next-finding", "]", Checks, "next finding", "next finding"),
            bind(PreviousFinding, "previous-finding", "[", Checks, "previous finding", "previous finding"),
        ]),
        ("A group of candidates", &[
            bind(NextCandidate, "next-other", "]", Group, "next other", "compare it with the next"),
            bind(PreviousCandidate, "previous-other", "[", Group, "previous other", "compare it with the one before"),
        ]),
        ("A replay", &[
            bind(Play, "play", "space", Terminal, "replay", "play or pause the replay"),
            bind(Rewind, "rewind", ",", Terminal, "rewind", "seek back"),
            bind(Forward, "forward", ".", Terminal, "forward", "seek forward"),
            bind(Faster, "faster", "+ =", Terminal, "faster", "play faster"),
            bind(Slower, "slower", "-", Terminal, "slower", "play slower"),
        ]),
        ("Views", &[
            bind(Show(View::Tasks), "tasks", "1", Anywhere, "Tasks", "the tasks"),
            bind(Show(View::Grid), "grid", "2", Anywhere, "Grid", "every live terminal"),
            bind(Show(View::Claims), "claims", "3", Anywhere, "Claims", "claims and slots"),
            bind(Show(View::Roles), "roles", "4", Anywhere, "Roles", "roles and their rules"),
            bind(Show(View::History), "history", "5", Anywhere, "History", "history of finished runs"),
            bind(Show(View::Stats), "stats", "6", Anywhere, "Stats", "stats"),
            bind(Compare, "compare", "space", History, "compare", "compare two runs of history"),
        ]),
        ("Everything", &[
            bind(KillSwitch, "kill-switch", "K", Anywhere, "STOP ALL", "freeze every run, and ask"),
            bind(PauseAll, "pause-all", "P", Anywhere, "pause all", "pause all runs and the queue"),
            bind(ResumeAll, "resume-all", "R", Anywhere, "resume all", "resume all runs and the queue"),
            bind(Shutdown, "shutdown", "", Anywhere, "shut down", "shut the scheduler down"),
            bind(Palette, "palette", ":", Anywhere, "find", "find any action"),
            bind(Help, "help", "?", Anywhere, "help", "this help"),
            bind(Suspend, "suspend", "ctrl-z", Anywhere, "suspend", "back to the shell for now"),
            bind(Quit, "quit", "q ctrl-c", Anywhere, "quit", "quit; the runs continue"),
        ]),
    ]
};

/// Returns the binding of every action.
pub fn all() -> impl Iterator<Item = &'static KeyBinding> + Clone {
    ACTION_TABLE.iter().flat_map(|(_, bindings)| *bindings)
}

impl ConsoleAction {
    /// The actions that answer a gate.
    pub const ANSWERS: [Self; 5] =
        [Self::ApproveOnce, Self::ApproveForRun, Self::ApproveAlways, Self::Deny, Self::DenyWithReason];

    pub fn binding(self) -> Option<&'static KeyBinding> {
        all().find(|binding| binding.action == self)
    }
}
