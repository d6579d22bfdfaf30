//! A run's Job on Kubernetes: creates it, waits for its pod, and deletes it. Everything goes through the user's `kubectl`.

mod manifest;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::time::{Instant, sleep, timeout};

use super::{ConnectError, DOCTOR_SESSION, SessionName, command, one_line, spawn};
use crate::config::paths::Paths;
use crate::config::settings::workers::Cluster;
use crate::domain::role::Limits;
use crate::engine::ipc::live::LiveDirectory;
use crate::error::{Error, ErrorContext, Result};

const OWNER_LABEL: &str = "checkrein/owner";
const RUN_LABEL: &str = "checkrein/run";
const RUNNER_LABEL: &str = "checkrein/runner";

const KUBECTL_TIMEOUT: Duration = Duration::from_secs(60);
/// A pending pod is looked at often at first, and then after a tenth of the time that it has been pending.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(200);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(5);
/// After this time without a pod or a container, the events are read for the reason.
const EVENTS_DELAY: Duration = Duration::from_secs(2);

/// The reasons for which a container waits that no waiting will end.
const HOPELESS_REASONS: [&str; 4] =
    ["InvalidImageName", "ErrImageNeverPull", "CreateContainerConfigError", "CreateContainerError"];

pub struct KubernetesJob {
    cluster: Cluster,
    env: BTreeMap<String, String>,
    session: SessionName,
    created_at: Option<Instant>,
    /// Whether kubectl has confirmed that the Job exists.
    is_created: bool,
    has_had_pod: bool,
}

enum PodState {
    /// It runs, and has this name and first container.
    Running(String, String),
    /// It has not started yet, for this reason.
    Pending(String),
    Ended(String),
}

impl KubernetesJob {
    pub fn new(cluster: &Cluster, env: &BTreeMap<String, String>, session: &SessionName) -> Self {
        Self {
            cluster: cluster.clone(),
            env: env.clone(),
            session: session.clone(),
            created_at: None,
            is_created: false,
            has_had_pod: false,
        }
    }

    fn name(&self) -> String {
        format!("checkrein-{}-{}", self.session.run, self.session.runner)
    }

    /// Creates the Job if that is still to be done, and waits until its pod runs. Returns the start of a command that
    /// runs a program there.
    pub async fn exec_in_pod(
        &mut self,
        directory: &str,
        limits: Limits,
        report_wait: &dyn Fn(String),
    ) -> std::result::Result<Command, ConnectError> {
        let created_at = match self.created_at.filter(|_| self.is_created) {
            Some(time) => time,
            None => self.create(directory, limits).await.map_err(|error| match ConnectError::classify(error) {
                ConnectError::Passing(error) => ConnectError::Lasting(error),
                other => other,
            })?,
        };
        loop {
            let selector = format!("{RUNNER_LABEL}={}", self.session.runner);
            let pods = self.list(&["pods", "--selector", &selector]).await.map_err(ConnectError::classify)?;
            let waited = created_at.elapsed();
            let gone = |why: String, has_stopped| Err(ConnectError::Gone { cause: Error::host(why), has_stopped });
            match pods.first().map(pod_state) {
                Some(PodState::Running(pod, container)) => {
                    self.has_had_pod = true;
                    let mut exec = self.kubectl();
                    exec.args(["exec", "--stdin", "--quiet", &pod, "--container", &container, "--"]);
                    return Ok(exec);
                }
                Some(PodState::Ended(why)) => return gone(format!("its pod has ended: {why}"), true),
                Some(PodState::Pending(why)) => {
                    self.has_had_pod = true;
                    // A pod's status does not say why its container cannot be created.
                    let is_stuck = why == "ContainerCreating" && waited > EVENTS_DELAY;
                    let pod = pods[0]["metadata"]["name"].as_str().unwrap_or_default();
                    let warning = if is_stuck { self.latest_warning(pod).await } else { None };
                    if let Some(warning) = warning.as_ref().filter(|it| it.contains("does not support user namespaces"))
                    {
                        let error = Error::host(format!("its pod cannot start: {warning}"));
                        return Err(ConnectError::Lasting(error.hint("see \"Pod security\" in docs/workers.md")));
                    }
                    report_wait(format!("its pod: {}", warning.unwrap_or(why)));
                }
                // A pod that was deleted by force may still be running on a node that is cut off.
                None if self.has_had_pod => return gone("its pod was deleted or evicted".into(), false),
                None if waited > self.cluster.deadline => {
                    return gone("its Job got no pod before its deadline".into(), true);
                }
                None if waited > EVENTS_DELAY => {
                    let warning = self.latest_warning(&self.name()).await;
                    report_wait(format!("its pod: {}", warning.as_deref().unwrap_or("it has not been created yet")));
                }
                None => {}
            }
            sleep((waited / 10).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)).await;
        }
    }

    async fn create(&mut self, directory: &str, limits: Limits) -> Result<Instant> {
        let SessionName { owner, run, runner, run_id } = &self.session;
        let labels = json!({ "app.kubernetes.io/managed-by": "checkrein", OWNER_LABEL: owner, RUN_LABEL: run, RUNNER_LABEL: runner });
        let mut job = manifest::build(&self.cluster, &self.name(), &labels, directory, limits)?;
        if let Some(id) = run_id {
            job["spec"]["template"]["metadata"]["annotations"]["checkrein/id"] = json!(id);
        }
        // The Job may exist even if its creation is interrupted, and must then be deleted.
        let created_at = *self.created_at.insert(Instant::now());
        match self.run(&["create", "--filename", "-"], &job.to_string()).await {
            Err(error) if !error.message.contains("AlreadyExists") => return Err(error),
            _ => self.is_created = true,
        }
        Ok(created_at)
    }

    /// Returns the latest warning about a Job or a pod, or why that cannot be read.
    async fn latest_warning(&self, name: &str) -> Option<String> {
        let selector = format!("involvedObject.name={name},type=Warning");
        match self.list(&["events", "--field-selector", &selector]).await {
            Ok(events) => events.last().map(reason_and_message),
            Err(error) => Some(format!("it is pending, and {}", error.message)),
        }
    }

    /// Deletes this Job, and each Job of the same state directory whose run no longer has a runner.
    pub async fn delete_with_orphans(&self, paths: &Paths) -> Result<()> {
        if self.created_at.is_none() {
            return Ok(());
        }
        let is_orphan = |job: &&Value| {
            let run = job["metadata"]["labels"][RUN_LABEL].as_str().unwrap_or_default();
            match run.strip_prefix(DOCTOR_SESSION) {
                Some(pid) => !Path::new("/proc").join(pid).exists(),
                None => run.parse().is_ok_and(|run| !LiveDirectory::of(paths, run).exists()),
            }
        };
        let jobs = self.list(&["jobs", "--selector", &format!("{OWNER_LABEL}={}", self.session.owner)]).await?;
        let orphans = jobs.iter().filter(is_orphan).filter_map(|job| job["metadata"]["name"].as_str());
        let name = self.name();
        let mut arguments = vec!["delete", "jobs", "--ignore-not-found", "--wait=false", "--", &name];
        arguments.extend(orphans);
        self.run(&arguments, "").await.map(drop)
    }

    /// Deletes the Jobs that the run's earlier runners have left, and waits until their pods are gone.
    pub async fn delete_all_of_run(&self) -> Result<()> {
        let selector = format!("{OWNER_LABEL}={},{RUN_LABEL}={}", self.session.owner, self.session.run);
        self.run(&["delete", "jobs", "--wait=false", "--selector", &selector], "").await?;
        while self.list(&["pods", "--selector", &selector]).await?.iter().any(|pod| !has_ended(pod)) {
            sleep(MIN_POLL_INTERVAL).await;
        }
        Ok(())
    }

    async fn list(&self, arguments: &[&str]) -> Result<Vec<Value>> {
        let output = self.run(&[&["get", "--output", "json"], arguments].concat(), "").await?;
        let mut list: Value = serde_json::from_slice(&output).cannot("read kubectl's output")?;
        match list.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => Ok(items),
            _ => Err(Error::host("kubectl has printed no list")),
        }
    }

    async fn run(&self, arguments: &[&str], input: &str) -> Result<Vec<u8>> {
        let mut child = spawn(self.kubectl().args(arguments))?;
        let finish = async {
            if let Some(mut stdin) = child.stdin.take() {
                // If kubectl has exited already, its own message says why.
                let _ = stdin.write_all(input.as_bytes()).await;
            }
            child.wait_with_output().await
        };
        let verb = arguments.first().unwrap_or(&"");
        let output = timeout(KUBECTL_TIMEOUT, finish).await.cannot(format_args!("run kubectl {verb}"))?;
        let output = output.cannot(format_args!("run kubectl {verb}"))?;
        if !output.status.success() {
            let printed = String::from_utf8_lossy(&output.stderr);
            return Err(Error::host(format!(
                "kubectl {verb} failed: {}",
                one_line(printed.trim().lines().last().unwrap_or_default())
            )));
        }
        Ok(output.stdout)
    }

    fn kubectl(&self) -> Command {
        let mut kubectl = command("kubectl", &self.env);
        kubectl.args(self.cluster.context.iter().map(|context| format!("--context={context}")));
        kubectl.args(self.cluster.namespace.iter().map(|namespace| format!("--namespace={namespace}")));
        kubectl
    }
}

fn has_ended(pod: &Value) -> bool {
    matches!(pod["status"]["phase"].as_str(), Some("Failed" | "Succeeded"))
}

fn pod_state(pod: &Value) -> PodState {
    let status = &pod["status"];
    let name = &pod["spec"]["containers"][0]["name"];
    let containers = || {
        ["containerStatuses", "initContainerStatuses"].into_iter().filter_map(|list| status[list].as_array()).flatten()
    };
    let own_state = containers().find(|container| container["name"] == *name).map_or(&Value::Null, |it| &it["state"]);
    let conditions = || status["conditions"].as_array().into_iter().flatten();
    if has_ended(pod) || own_state["terminated"].is_object() {
        let disruption = conditions().find(|condition| condition["type"] == "DisruptionTarget");
        let cause = [status].into_iter().chain(disruption).find(|cause| cause["reason"].is_string());
        return PodState::Ended(match cause {
            None if pod["metadata"]["deletionTimestamp"].is_string() => "it was deleted".into(),
            cause => reason_and_message(cause.unwrap_or(&own_state["terminated"])),
        });
    }
    if own_state["running"].is_object() {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        return PodState::Running(text(&pod["metadata"]["name"]), text(name));
    }
    let waiting = containers().map(|container| &container["state"]["waiting"]).find(|waiting| waiting.is_object());
    match waiting {
        Some(waiting) if HOPELESS_REASONS.iter().any(|reason| waiting["reason"] == *reason) => {
            PodState::Ended(reason_and_message(waiting))
        }
        Some(waiting) => PodState::Pending(reason_and_message(waiting)),
        None => PodState::Pending(
            conditions().find(|it| it["status"] == "False").map_or("Pending".into(), reason_and_message),
        ),
    }
}

/// Returns Kubernetes' own words from a status, a condition or an event.
fn reason_and_message(object: &Value) -> String {
    let parts: Vec<_> = ["reason", "message"].iter().filter_map(|field| object[field].as_str()).collect();
    if parts.is_empty() { "Kubernetes gives no reason".into() } else { one_line(&parts.join(": ")) }
}
