//! The `doctor` command: tests whether this host can run tasks, and says how to fix what fails.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::process::{Command, Stdio};
use std::sync::PoisonError;

use serde::{Deserialize, Serialize};

use crate::config::library::DefinitionLibrary;
use crate::config::paths::Paths;
use crate::config::settings::{FilterMode, Settings};
use crate::config::{state_host, toolchains};
use crate::domain::agent::AgentDefinition;
use crate::domain::change::Digest;
use crate::domain::run::Limiter;
use crate::domain::task::TaskState;
use crate::engine::Engine;
use crate::engine::agents::program;
use crate::engine::ipc::{logout, spawn};
use crate::engine::store::Store;
pub use crate::engine::store::rescue::{RescueSummary, rescue};
use crate::engine::tasks::submitter;
pub use crate::engine::workers::examine_worker;
use crate::error::{Error, ErrorContext, Result};
use crate::os::process::boot_id;
use crate::os::{own_program, thread};
use crate::sandbox::apparmor::AppArmorProfile;
use crate::sandbox::syscalls::exec::ExecCall;
use crate::sandbox::{self, CommandStdio, Sandbox, SandboxAccess, SandboxStartError, SetupStage};

/// The results of all of `doctor`'s tests.
#[derive(Serialize)]
pub struct DoctorReport {
    /// Whether tasks can run, though perhaps more slowly than they could.
    pub ok: bool,
    pub scheduler_pid: Option<u32>,
    pub checks: Vec<DoctorFinding>,
    /// An AppArmor profile that would let sandboxes start, if one is needed.
    #[serde(skip)]
    pub profile: Option<Box<AppArmorProfile>>,
}

/// The result of one of `doctor`'s tests.
#[derive(Serialize, Deserialize)]
pub struct DoctorFinding {
    pub name: String,
    pub ok: bool,
    pub detail: String,
    pub fix: Option<String>,
    /// Whether no task can run if this test fails.
    pub required: bool,
}

/// What was observed inside a test sandbox that started.
struct ProbeResult {
    /// Whether the filter could read a command's arguments, or `None` if the sandbox had no filter.
    could_read_exec: Option<bool>,
    could_run_program: bool,
    limiter: Limiter,
    has_network: io::Result<()>,
}

/// Fails with the cause and the fix if no sandbox can start on this host. A success is remembered until a sandbox
/// fails.
pub fn require_sandbox(paths: &Paths, settings: &Settings) -> std::result::Result<(), SandboxStartError> {
    // A probe starts a test sandbox. These values only decide whether an earlier probe is still valid. A failed read or
    // write just causes another probe.
    let link = |name: &str| std::fs::read_link(format!("/proc/self/{name}")).ok();
    let filters = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let filters = filters.lines().find(|line| line.starts_with("Seccomp_filters"));
    let circumstances = format!("{:?}", (boot_id(), ["exe", "ns/user", "ns/mnt"].map(link), filters, settings.filter));
    if std::fs::read_to_string(paths.probe_record()).is_ok_and(|earlier| earlier == circumstances) {
        return Ok(());
    }
    sandbox::probe(paths, false, settings.filter, |_, _| ())?;
    let _ = std::fs::write(paths.probe_record(), circumstances);
    Ok(())
}

/// Runs every test, and stops early only if no sandbox can start.
pub fn examine(paths: &Paths) -> DoctorReport {
    let mut report = DoctorReport { scheduler_pid: spawn::scheduler_pid(paths), ..DoctorReport::default() };
    let settings = Settings::load(paths);
    let filtering = settings.as_ref().map_or(FilterMode::Required, |settings| settings.filter);
    // The config directory stands in for a project, so that only the user's own toolchains are loaded.
    let settings = settings.and_then(|_| toolchains::load_all(&DefinitionLibrary::open(paths, &paths.config)));
    report.add("config", true, settings.map(|_| paths.config.display().to_string()).map_err(SandboxStartError::from));
    report.add("store", true, examine_store(paths).map_err(SandboxStartError::from));
    report.add("logout", false, logout::diagnose().map_err(SandboxStartError::from));
    examine_machine(paths, filtering, report)
}

/// Runs the tests that matter on a worker, and looks for `agents` there.
pub(in crate::engine) fn examine_as_worker(
    paths: &Paths,
    filtering: FilterMode,
    agents: &[(String, AgentDefinition)],
) -> Vec<DoctorFinding> {
    let DoctorReport { mut checks, profile, .. } = examine_machine(paths, filtering, DoctorReport::default());
    for check in checks.iter_mut().filter(|check| !check.ok) {
        if check.name == "overlay" {
            check.required = true;
            check.detail = check.detail.replace(WITHOUT_OVERLAY, "");
            check.fix = Some("set the worker's `dir` to a directory on a local disk".into());
        } else if profile.is_some() {
            check.fix = Some("install checkrein on the worker's PATH, and run `checkrein doctor --fix` there".into());
        } else if check.required && std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
            check.fix = Some("give the pod the security settings of deploy/kubernetes/pod.yaml".into());
        }
    }
    let user = submitter::plain_submitter();
    let installed =
        agents.iter().filter(|(_, agent)| program::find(agent, &user).is_some()).map(|(name, _)| name.as_str());
    let installed = installed.collect::<Vec<_>>().join(", ");
    let ok = !installed.is_empty();
    let detail =
        if ok { installed } else { "none is installed, so only commands and the built-in agent can run".into() };
    checks.push(DoctorFinding { name: "agents".into(), ok, detail, fix: None, required: false });
    checks
}

/// Adds the tests of what a sandbox needs to `report`.
fn examine_machine(paths: &Paths, filtering: FilterMode, mut report: DoctorReport) -> DoctorReport {
    let terminal = portable_pty::native_pty_system().openpty(Default::default()).cannot("open a terminal");
    report.add(
        "terminal",
        true,
        terminal.map(|_| "a PTY opens".into()).map_err(|error| error.hint("mount devpts at /dev/pts").into()),
    );

    let probe = match sandbox::probe(paths, false, FilterMode::Optional, probe_sandbox) {
        Ok(probe) => probe,
        Err(mut error) => {
            report.profile = error.profile.take();
            if error.stage.is_some_and(|stage| stage != SetupStage::Namespaces) {
                report.add("namespaces", true, Ok(NAMESPACES.into()));
            }
            let name = match error.stage {
                Some(SetupStage::Namespaces) => "namespaces",
                Some(SetupStage::Filter) => "filter",
                _ => "mounts",
            };
            report.add(name, true, Err(error));
            return report;
        }
    };
    let fails = |cause: &str, fix: &str| Err(SandboxStartError::from(Error::host(cause).hint(fix)));
    report.add("namespaces", true, Ok(NAMESPACES.into()));
    let mounts = if probe.could_run_program {
        Ok("a root of its own, in which a program ran".into())
    } else {
        fails("no program runs inside", "put checkrein on a file system that is not mounted noexec")
    };
    report.add("mounts", true, mounts);
    let overlay = sandbox::probe(paths, true, FilterMode::Optional, |_, _| "a run needs no copy of the project".into());
    report.add(
        "overlay",
        false,
        overlay.map_err(|error| SandboxStartError { cause: format!("{WITHOUT_OVERLAY}{}", error.cause), ..error }),
    );
    let filter = match probe.could_read_exec {
        Some(true) => Ok("a seccomp listener saw a command and read its arguments".into()),
        Some(false) => fails(
            "checkrein may not read a held command",
            "set kernel.yama.ptrace_scope to 2 or lower; if it is 3 now, lowering it needs a reboot",
        ),
        None => sandbox::probe(paths, false, FilterMode::Required, |_, _| "a seccomp listener is available".into()),
    };
    report.add("filter", filtering == FilterMode::Required || probe.could_read_exec.is_some(), filter);
    let network = probe.has_network.cannot("listen inside the sandbox").map(|()| "the proxy can listen inside".into());
    report.add(
        "network",
        true,
        network.map_err(|error| error.hint("use a kernel with IPv4 and network namespaces").into()),
    );
    let limits = match probe.limiter {
        Limiter::Cgroup => "held by a cgroup",
        Limiter::Watchdog => "held by rlimits and a watchdog, since no cgroup v2 is delegated to you here",
    };
    report.add("limits", false, Ok(limits.into()));
    let git = Command::new("git").arg("--version").stdin(Stdio::null()).output().cannot("start git");
    let git = git.map(|output| String::from_utf8_lossy(&output.stdout).trim().to_owned());
    report.add(
        "git",
        false,
        git.map_err(|error| error.hint("install git; without it, only the ignore files decide what is source").into()),
    );
    report
}

/// Returns whether the store's file has contents that are damaged.
pub fn is_store_damaged(paths: &Paths) -> bool {
    let has_contents = paths.database().metadata().is_ok_and(|file| file.len() > 0);
    has_contents
        && state_host::register_this_host(paths).is_ok()
        && Store::open(paths).and_then(|store| store.check_integrity(paths)).is_err()
}

/// Checks the database, and that every change in review still has all of its files.
fn examine_store(paths: &Paths) -> Result<String> {
    let engine = Engine::open(paths.clone())?;
    let store = &engine.store;
    let blobs = engine.blobs();
    store.check_integrity(paths)?;
    store.read_transaction(|| {
        for task in store.queue_entries(TaskState::Review)? {
            for run in store.runs(task.key)?.iter().filter(|run| run.has_undecided_change() && !run.is_pruned()) {
                let is_stored = |digest: &Digest| blobs.stored_size(*digest) > 0;
                if !store.blobs_of(run).is_ok_and(|digests| digests.iter().all(is_stored)) {
                    return Err(Error::host(format!(
                        "some records or files of {}.{} are missing or damaged",
                        task.id, run.number
                    ))
                    .hint(
                        "`checkrein audit` says which; restore the state directory from a backup, or discard that change",
                    ));
                }
            }
        }
        Ok(paths.state.display().to_string())
    })
}

const WITHOUT_OVERLAY: &str = "each run gets a whole copy instead: ";
const NAMESPACES: &str = "user, mount, PID, network, IPC, UTS and cgroup";

/// Writes and loads `profile`, through sudo unless this is root.
pub fn install(profile: &AppArmorProfile) -> Result<()> {
    run_as_root(&["tee"], &profile.file, &profile.text)?;
    run_as_root(&["apparmor_parser", "-r"], &profile.file, "")
}

/// Runs `argv` as root, with `file` as its last argument and `input` on its standard input.
fn run_as_root(argv: &[&str], file: impl AsRef<OsStr>, input: &str) -> Result<()> {
    let argv = if rustix::process::geteuid().is_root() { argv.to_vec() } else { [&["sudo"], argv].concat() };
    let mut command = Command::new(argv.first().unwrap_or(&""));
    command.args(argv.iter().skip(1)).arg(file).stdin(Stdio::piped()).stdout(Stdio::null());
    let command_line = argv.join(" ");
    let mut child = command.spawn().cannot(format_args!("run {command_line}"))?;
    if let Some(mut stdin) = child.stdin.take() {
        // A command that fails may not read its input, and its status says more than a broken pipe would.
        let _ = stdin.write_all(input.as_bytes());
    }
    let status = child.wait().cannot(format_args!("run {command_line}"))?;
    if !status.success() {
        return Err(Error::host(format!("`{command_line}` failed with {status}")));
    }
    Ok(())
}

impl Default for DoctorReport {
    fn default() -> Self {
        Self { ok: true, scheduler_pid: None, checks: Vec::new(), profile: None }
    }
}

impl DoctorReport {
    pub(in crate::engine) fn add(
        &mut self,
        name: &str,
        required: bool,
        result: std::result::Result<String, SandboxStartError>,
    ) {
        let ok = result.is_ok();
        let (detail, fix) = result.map_or_else(|error| (error.cause, error.fix), |detail| (detail, None));
        self.ok &= ok || !required;
        self.checks.push(DoctorFinding { name: name.into(), ok, detail, fix, required });
    }
}

/// Runs `checkrein --version` in the sandbox, and answers its system calls in place of the filter.
fn probe_sandbox(sandbox: &Sandbox, SandboxAccess { listener, meter, network, .. }: SandboxAccess) -> ProbeResult {
    let (sender, receiver) = std::sync::mpsc::channel();
    let is_filtered = listener.is_some();
    let _ = thread::spawn("probe-filter", move || {
        let Some(listener) = listener else { return };
        while let Some(call) = listener.next_call() {
            let _ = sender.send(
                call.is_exec() && ExecCall::read(&call).is_ok_and(|exec| exec.invocation.arguments() == ["--version"]),
            );
            call.allow();
        }
    });
    let run = || {
        let (mut output, input) = io::pipe()?;
        let mut printed = String::new();
        sandbox
            .run(vec![own_program::PROGRAM.into(), "--version".into()].into(), CommandStdio::Output(input.as_fd()))?;
        drop(input);
        output.read_to_string(&mut printed).map(|_| printed.starts_with("checkrein"))
    };
    let ran = run().unwrap_or(false);
    let address = (std::net::Ipv4Addr::LOCALHOST, sandbox::network::PROXY_PORT).into();
    ProbeResult {
        could_read_exec: is_filtered.then(|| receiver.try_iter().any(|was_read| was_read)),
        could_run_program: ran,
        limiter: meter.lock().unwrap_or_else(PoisonError::into_inner).limiter(),
        has_network: network.socket_for(address).and_then(|socket| socket.bind(address)),
    }
}
