//! Makes one connection to a worker, through the user's own `ssh` or `kubectl`.

mod bootstrap;
pub mod kubernetes;

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::task::JoinHandle;

use self::kubernetes::KubernetesJob;
use super::protocol::ContactLimits;
use crate::config::paths::Paths;
use crate::config::settings::workers::{Worker, WorkerAddress};
use crate::domain::change::Digest;
use crate::domain::role::Limits;
use crate::domain::text;
use crate::error::{Error, ErrorContext, Result};

/// The variables by which ssh, kubectl and their helpers find the user's settings and credentials. None is a secret.
const VARIABLES: [&str; 23] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "XDG_CONFIG_HOME",
    "XDG_RUNTIME_DIR",
    "DBUS_SESSION_BUS_ADDRESS",
    "SSH_AUTH_SOCK",
    "KRB5CCNAME",
    "KUBECONFIG",
    "AWS_PROFILE",
    "AWS_REGION",
    "AWS_CONFIG_FILE",
    "CLOUDSDK_CONFIG",
    "AZURE_CONFIG_DIR",
    "SSL_CERT_FILE",
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
    "NO_PROXY",
    "no_proxy",
];

/// Nobody can answer a prompt, and nothing of the user's session, such as their key agent, may reach the worker.
const SSH_OPTIONS: [&str; 9] =
    ["-T", "-a", "-x", "-o", "BatchMode=yes", "-o", "ConnectTimeout=15", "-o", "ClearAllForwardings=yes"];

/// What ssh and kubectl print when the other machine is down, or this one is offline.
const OUTAGES: [&str; 9] = [
    "Could not resolve",
    "Connection refused",
    "No route to host",
    "Network is unreachable",
    "timed out",
    "does not answer",
    "Unable to connect to the server",
    "connection refused",
    "was refused",
];

/// What they print when only the user can help, each with the fix.
const LASTING_FAILURES: [(&str, &str); 5] = [
    ("Permission denied", "ssh must be able to log in without a prompt: add your key to the worker, or to ssh-agent"),
    ("Host key verification failed", "connect once with ssh yourself, and check the host's key"),
    ("Bad ", "correct the worker's `ssh` in config.toml, or your ssh config"),
    ("Forbidden", "your Kubernetes user needs the rights in deploy/kubernetes/rbac.yaml"),
    ("Unauthorized", "sign in to the cluster again"),
];

/// With a process id after it, this stands for the run in a connection that `doctor` makes.
pub const DOCTOR_SESSION: &str = "doctor";

const MAX_STDERR_BYTES: u64 = 16 << 10;

/// Returns the variables of this process that a connection to a worker needs.
pub fn capture_environment() -> BTreeMap<String, String> {
    crate::engine::tasks::submitter::variables(&VARIABLES)
}

/// The way to one daemon on one worker.
pub struct Transport {
    pub name: String,
    pub worker: Worker,
    pub limits: ContactLimits,
    paths: Paths,
    env: BTreeMap<String, String>,
    session: SessionName,
    role_limits: Limits,
    job: Option<KubernetesJob>,
}

/// Names a daemon. A daemon that starts ends any earlier one of the same run.
#[derive(Clone)]
pub struct SessionName {
    /// This is the same for all runs of one state directory.
    owner: String,
    run: String,
    runner: String,
    /// The id by which the user knows the run.
    run_id: Option<String>,
}

/// What a new connection is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Starts the daemon, unless an earlier try has done so.
    Start,
    Resume,
    /// Only ends the run's earlier daemons.
    EndEarlier,
}

/// A running `ssh` or `kubectl exec`, which is killed when this is dropped.
pub struct Connection {
    pub from_worker: BufReader<ChildStdout>,
    pub to_worker: ChildStdin,
    stderr: JoinHandle<String>,
    _child: Child,
}

pub enum ConnectError {
    /// Another try may succeed.
    Passing(Error),
    /// The worker is out of reach, and may be so for a long time.
    Outage(Error),
    /// A first connection fails for good. A later one is still tried again, because the run is at stake.
    Lasting(Error),
    /// The daemon no longer exists. `has_stopped` says whether its processes are known to have ended.
    Gone { cause: Error, has_stopped: bool },
}

impl ConnectError {
    /// Sorts a failure of ssh or kubectl by what the program has printed.
    fn classify(error: Error) -> Self {
        if let Some((_, fix)) = LASTING_FAILURES.iter().find(|(words, _)| error.message.contains(words)) {
            Self::Lasting(error.hint(*fix))
        } else if OUTAGES.iter().any(|words| error.message.contains(words)) {
            Self::Outage(error)
        } else {
            Self::Passing(error)
        }
    }
}

impl Transport {
    /// `run` is the run's key, or a word for a connection that serves no run.
    pub fn new(
        paths: &Paths,
        (name, worker): (&str, &Worker),
        lease: Duration,
        env: BTreeMap<String, String>,
        run: String,
        role_limits: Limits,
    ) -> Self {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let short = |text: String| format!("{:.10}", Digest::of(text.as_bytes()).to_string());
        let owner = short(format!("{host} {}", paths.state.display()));
        let runner = short(format!("{} {}", std::process::id(), jiff::Timestamp::now()));
        Self {
            name: name.into(),
            worker: worker.clone(),
            limits: ContactLimits { lease, abandon_after: worker.abandon_after },
            paths: paths.clone(),
            env,
            session: SessionName { owner, run, runner, run_id: None },
            role_limits,
            job: None,
        }
    }

    pub fn with_run_id(mut self, id: &str) -> Self {
        self.session.run_id = Some(id.into());
        self
    }

    /// Connects to the daemon. `report_wait` is told what a pod that has not started yet waits for.
    pub async fn connect(
        &mut self,
        purpose: Purpose,
        report_wait: &dyn Fn(String),
    ) -> std::result::Result<Connection, ConnectError> {
        let script = bootstrap::command_line(self, purpose).map_err(ConnectError::Lasting)?;
        let command = match &self.worker.address {
            WorkerAddress::Ssh(arguments) => {
                let mut ssh = command("ssh", &self.env);
                // A login shell reads ~/.profile, which is where installers add to the PATH.
                ssh.args(SSH_OPTIONS).args(arguments).arg(format!("exec sh -lc {}", shell_words::join(script)));
                ssh
            }
            WorkerAddress::Kubernetes(cluster) => {
                let job = self.job.get_or_insert_with(|| KubernetesJob::new(cluster, &self.env, &self.session));
                let mut exec = job.exec_in_pod(&self.worker.dir, self.role_limits, report_wait).await?;
                exec.args(["sh", "-c"]).args(script);
                exec
            }
        };
        let mut connection = Connection::start(command).map_err(ConnectError::Lasting)?;
        match bootstrap::complete(self, &mut connection).await {
            Ok(outcome) => outcome.map(|()| connection),
            Err(error) => {
                let cause = connection.explain(&error).await;
                Err(ConnectError::classify(Error::host(format!("cannot reach the worker {}: {cause}", self.name))))
            }
        }
    }

    /// Ends whatever earlier runners of the run have left on the worker. Returns whether that is known to be done.
    pub async fn end_earlier(&mut self) -> bool {
        match &self.worker.address {
            WorkerAddress::Ssh(_) => {
                matches!(self.connect(Purpose::EndEarlier, &drop).await, Err(ConnectError::Gone { .. }))
            }
            WorkerAddress::Kubernetes(cluster) => {
                KubernetesJob::new(cluster, &self.env, &self.session).delete_all_of_run().await.is_ok()
            }
        }
    }

    /// Removes what this transport has created.
    pub async fn clean_up(&self) {
        if let Some(job) = &self.job
            && let Err(error) = job.delete_with_orphans(&self.paths).await
        {
            tracing::info!("the Job is left to end by itself: {}", error.chain());
        }
    }
}

fn command(program: &str, env: &BTreeMap<String, String>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(env).current_dir("/").kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn spawn(command: &mut Command) -> Result<Child> {
    let program = command.as_std().get_program().to_string_lossy().into_owned();
    command.spawn().cannot(format_args!("start {program}")).map_err(|error| error.hint("install it, on your PATH"))
}

impl Connection {
    fn start(mut command: Command) -> Result<Self> {
        let mut child = spawn(&mut command)?;
        let (Some(to_worker), Some(stdout), Some(mut stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(Error::host("the connection to the worker has no pipes"));
        };
        let stderr = tokio::spawn(async move {
            let mut start = Vec::new();
            // The text only explains a failure, so as much as can be read will do.
            let _ = (&mut stderr).take(MAX_STDERR_BYTES).read_to_end(&mut start).await;
            let _ = tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await;
            String::from_utf8_lossy(&start).into_owned()
        });
        Ok(Self { from_worker: BufReader::new(stdout), to_worker, stderr, _child: child })
    }

    /// Closes a connection that has failed with `error`, and returns the cause in the program's own words if it has any.
    pub async fn explain(self, error: &std::io::Error) -> String {
        const WAIT_FOR_LAST_WORDS: Duration = Duration::from_millis(500);
        drop(self.to_worker);
        let printed =
            tokio::time::timeout(WAIT_FOR_LAST_WORDS, self.stderr).await.ok().and_then(std::result::Result::ok);
        match printed.map(|printed| one_line(&printed)).filter(|printed| !printed.is_empty()) {
            _ if error.kind() == std::io::ErrorKind::TimedOut => "it does not answer".into(),
            Some(printed) => printed,
            None => "the connection was closed".into(),
        }
    }
}

/// Returns the end of what another program or machine has said, in a form that is safe to show.
pub fn one_line(printed: &str) -> String {
    let words: Vec<_> = text::last_lines(printed.trim(), 3).split_whitespace().map(String::from).collect();
    text::shorten(&text::escape_invisible(words.join(" ").trim_end_matches('.')), 1000)
}
