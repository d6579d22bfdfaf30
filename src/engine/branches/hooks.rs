//! Runs the user's commit hooks, in a sandbox like that of the checks. A hook usually runs the project's own scripts,
//! which an agent may have changed, so none ever runs on the host.

use std::sync::Arc;
use std::time::Duration;

use crate::config::library::DefinitionLibrary;
use crate::config::task::CommitSettings;
use crate::domain::change::{Change, FileChange, FileKind, FileVersion};
use crate::domain::path::RelPath;
use crate::domain::task::Check;
use crate::domain::text;
use crate::engine::runner::job::Job;
use crate::engine::runner::sandbox_setup::{SandboxPurpose, SandboxSpec};
use crate::engine::runner::session::SandboxSession;
use crate::engine::verify::{check_output, checks};
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::base::Base;
use crate::workspace::git::history::GitHistory;
use crate::workspace::git::hooks::CommitHooks;
use crate::workspace::merge::store_version;
use crate::workspace::tree::FileTree;

const TIMEOUT: Duration = Duration::from_secs(30 * 60);
const OUTPUT_LINES: usize = 12;

/// The directory in which the script below gets its messages, and leaves its results.
const EXCHANGE: &str = ".git/checkrein";

/// Stages the tree `$2` on the branch `$3`, and runs the hooks in the directory `$1` as `git commit` would.
const SCRIPT: &str = r#"hooks=$1
export GIT_INDEX_FILE=.git/index GIT_EDITOR=:
[ -z "$3" ] || { git update-ref "refs/heads/$3" HEAD && git symbolic-ref HEAD "refs/heads/$3"; } || exit
git read-tree -m -i "$2" || exit
git update-index -q --refresh >/dev/null
hook() {
    name=$1
    shift
    [ ! -x "$hooks/$name" ] || "$hooks/$name" "$@" || { echo "The $name hook failed."; exit 1; }
}
hook pre-commit
for message in .git/checkrein/message-*; do
    cp "$message" .git/COMMIT_EDITMSG
    hook prepare-commit-msg .git/COMMIT_EDITMSG message
    hook commit-msg .git/COMMIT_EDITMSG
    git stripspace <.git/COMMIT_EDITMSG >"$message"
done
git diff-index --cached -z --name-only "$2" >.git/checkrein/staged
"#;

/// What becomes of the user's commit hooks.
pub enum HookPlan {
    None,
    /// They do not run, and the text says so.
    Skipped(String),
    Run(CommitHooks),
}

/// A commit that is about to be made.
pub struct HookInput<'a> {
    /// The files of the commit are `base` with `change`, and HEAD is at its parent.
    pub base: &'a Arc<Base>,
    pub change: &'a Change,
    pub tree: &'a str,
    /// The branch that gets the commit. Many hooks refuse a protected one, or take a ticket's number from its name.
    pub branch: Option<&'a str>,
    pub messages: &'a [String],
}

/// What the hooks have made of a commit.
pub struct HookOutput {
    /// The first of the messages.
    pub message: String,
    /// The edits that the hooks have staged, as a formatter does.
    pub edits: Change,
}

pub fn plan(job: &Job, history: &GitHistory, is_forced: bool) -> Result<HookPlan> {
    let Some(hooks) = history.commit_hooks()? else { return Ok(HookPlan::None) };
    let settings = CommitSettings::load(&DefinitionLibrary::open(&job.paths, &job.task.project))?;
    let skipped = format!("your commit hooks were skipped ({})", hooks.names.join(", "));
    Ok(if !settings.runs_hooks {
        HookPlan::Skipped(format!("{skipped}; commit_hooks = true in .checkrein/project.toml runs them in a sandbox"))
    } else if is_forced {
        HookPlan::Skipped(format!("{skipped}, because of --force"))
    } else {
        HookPlan::Run(hooks)
    })
}

/// Runs the task's setup and then the hooks. A hook that fails is an error.
pub fn run(job: &Job, hooks: &CommitHooks, input: &HookInput<'_>) -> Result<HookOutput> {
    job.set_activity("running the commit hooks")?;
    let change = with_hook_files(job, hooks, input).cannot("copy the commit hooks")?;
    let directory = job.checks_directory();
    let purpose = SandboxPurpose::Checks { change: &change, omitted: &[] };
    let mut session = SandboxSession::start(job, &SandboxSpec { directory: &directory, base: input.base, purpose })?;
    let written = FileTree::open(session.written_layer()).cannot("read the hooks' workspace")?;
    let script = format!("{EXCHANGE}/run-hooks");
    let line = format!(
        "cd {} && {}",
        text::command_line(&[job.task.project.to_string_lossy()]),
        text::command_line(&[
            "sh",
            &script,
            &format!("./{}", hooks.directory),
            input.tree,
            input.branch.unwrap_or_default()
        ])
    );
    let setup = job.current_spec()?.setup.map(|line| Check::new("setup".into(), line, TIMEOUT));
    for check in setup.into_iter().chain([Check::new("commit hooks".into(), line, TIMEOUT)]) {
        let result = checks::run_check(job, &mut session, &check)?;
        if let Some(failure) = result.failure {
            job.blobs.sync().cannot("store the hooks' output")?;
            let output = text::last_lines(&check_output(&job.blobs, result.output), OUTPUT_LINES);
            let output = output.split_whitespace().collect::<Vec<_>>().join(" ");
            let fix = if output.contains("commit-msg hook failed") {
                "give another message with `checkrein apply --branch NAME --message TEXT`"
            } else {
                "edit the change or retry the task"
            };
            return Err(Error::refused(format!("the {} {failure}: {output}", check.name))
                .hint(format!("nothing was committed: {fix}")));
        }
    }
    session.end().files_saved?;
    job.blobs.sync().cannot("store the hooks' output")?;

    let read = |name: &str| {
        let text = written.read_text(&RelPath::new(EXCHANGE).join(name));
        text.ok_or_else(|| Error::refused("the commit hooks have removed checkrein's files from .git"))
    };
    let mut edits = Vec::new();
    for path in read("staged")?.split_terminator('\0').map(RelPath::new) {
        let old = input.change.file(&path).map_or_else(|| input.base.version(&path), |file| file.new);
        let store = || {
            let old_content = input.base.read(input.change, &path, &job.blobs)?;
            old_content.map(|content| job.blobs.put(&content[..])).transpose()?;
            store_version(&written, &path, &job.blobs)
        };
        edits.push(FileChange { new: store().cannot(format_args!("read {path}"))?, old, path });
    }
    edits.sort_by(|a, b| a.path.cmp(&b.path));
    let message = text::escape_invisible_multiline(&read("message-0000")?);
    if message.trim().is_empty() {
        return Err(Error::refused("the commit hooks have emptied the commit's message"));
    }
    Ok(HookOutput { message, edits: Change::from_files(edits) })
}

/// Adds the script, the messages, and each file of the hooks that the commit's own files lack.
fn with_hook_files(job: &Job, hooks: &CommitHooks, input: &HookInput<'_>) -> std::io::Result<Change> {
    let mut files = hooks.files(&job.blobs)?;
    files.retain(|file| {
        let in_commit = input.change.file(&file.path).map_or_else(|| input.base.version(&file.path), |it| it.new);
        in_commit.is_none()
            && !input.base.is_within_shared(&file.path)
            && !job.project.policy.hides(&file.path, false, false)
    });
    let messages =
        input.messages.iter().enumerate().map(|(index, text)| (format!("message-{index:04}"), text.as_str()));
    for (name, text) in messages.chain([("run-hooks".into(), SCRIPT)]) {
        let new = Some(FileVersion { kind: FileKind::file(0o644), content: job.blobs.put(text.as_bytes())? });
        files.push(FileChange { path: RelPath::new(EXCHANGE).join(name), old: None, new });
    }
    Ok(input.change.then(&Change::from_files(files)))
}
