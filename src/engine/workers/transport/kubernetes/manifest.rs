//! Builds the manifest of a run's Job from the pod template.

use serde_json::{Value, json};

use crate::config::settings::workers::Cluster;
use crate::domain::role::Limits;
use crate::error::{Error, ErrorContext, Result};
use crate::workspace::home::settings::SettingsFormat;

const BUILT_IN_TEMPLATE: &str = include_str!("../../../../../deploy/kubernetes/pod.yaml");

/// Keeps the pod alive for as long as a daemon has a session in it, and for ten minutes if none ever starts.
const POD_SCRIPT: &str = r#"trap "exit 143" TERM
has_session() { [ -n "$(ls "$1/state/sessions" 2>/dev/null)" ]; }
waited=0
until has_session "$1" || [ "$waited" -ge 600 ]; do waited=$((waited + 1)); sleep 1 & wait; done
while has_session "$1"; do sleep 2 & wait; done"#;

/// How long Kubernetes keeps a Job that has ended, if checkrein has not deleted it.
const SECONDS_TO_LIVE: u32 = 300;

/// What a pod asks the scheduler for. The role's limits stop a runaway process, and are far above what a run needs.
const REQUESTED_MEMORY: u64 = 256 << 20;
const REQUESTED_MILLICORES: u64 = 100;
const REQUESTED_DISK: u64 = 1 << 30;

pub fn build(cluster: &Cluster, name: &str, labels: &Value, directory: &str, limits: Limits) -> Result<Value> {
    let mut pod = read_template(cluster)?;
    let container = &mut pod["spec"]["containers"][0];
    if let Some(image) = &cluster.image {
        container["image"] = json!(image);
    }
    if container["image"].is_null() {
        return Err(Error::usage("the pod has no image").hint("set `image` in the worker's `kubernetes` table"));
    }
    container["command"] = json!(["sh", "-c", POD_SCRIPT, "checkrein", directory]);
    container["args"] = json!([]);
    set_resources(&mut container["resources"], limits);
    // An overlay cannot be built on the container's own root.
    if !container["volumeMounts"].as_array().into_iter().flatten().any(|mount| mount["mountPath"] == directory) {
        append(&mut container["volumeMounts"], json!({ "name": "checkrein", "mountPath": directory }));
        append(&mut pod["spec"]["volumes"], json!({ "name": "checkrein", "emptyDir": {} }));
    }
    pod["spec"]["restartPolicy"] = json!("Never");
    for (label, value) in labels.as_object().into_iter().flatten() {
        pod["metadata"]["labels"][label] = value.clone();
    }
    let metadata = json!({ "labels": pod["metadata"]["labels"], "annotations": pod["metadata"]["annotations"] });
    Ok(json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": { "name": name, "labels": labels },
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": cluster.deadline.as_secs().max(1),
            "ttlSecondsAfterFinished": SECONDS_TO_LIVE,
            "template": { "metadata": metadata, "spec": pod["spec"] },
        },
    }))
}

/// Reads the template, and checks that each part which is filled in has the right shape.
fn read_template(cluster: &Cluster) -> Result<Value> {
    let name =
        cluster.pod_template.as_ref().map_or("the built-in pod template".into(), |path| path.display().to_string());
    let bytes = match &cluster.pod_template {
        Some(path) => std::fs::read(path).cannot(format_args!("read the pod template {name}"))?,
        None => BUILT_IN_TEMPLATE.into(),
    };
    let pod =
        SettingsFormat::Yaml.parse(&bytes).map_err(|why| Error::usage(format!("{name} cannot be read: {why}")))?;
    let container = &pod["spec"]["containers"][0];
    let resources = &container["resources"];
    let tables = [
        &pod["metadata"],
        &pod["metadata"]["labels"],
        &pod["metadata"]["annotations"],
        resources,
        &resources["limits"],
        &resources["requests"],
    ];
    let lists = [&container["volumeMounts"], &pod["spec"]["volumes"]];
    if container["name"].is_string()
        && tables.iter().all(|table| table.is_null() || table.is_object())
        && lists.iter().all(|list| list.is_null() || list.is_array())
    {
        return Ok(pod);
    }
    Err(Error::usage(format!("{name} is not a Pod with a named container"))
        .hint("start from deploy/kubernetes/pod.yaml"))
}

/// Gives the container the role's limits, except where the template has figures of its own.
fn set_resources(resources: &mut Value, limits: Limits) {
    let millicores = limits.cpus.map(|cpus| (cpus * 1000.0).ceil() as u64);
    for (resource, limit, request, unit) in [
        ("memory", limits.memory, REQUESTED_MEMORY, ""),
        ("cpu", millicores, REQUESTED_MILLICORES, "m"),
        ("ephemeral-storage", limits.disk, REQUESTED_DISK, ""),
    ] {
        let is_in_template = ["limits", "requests"].iter().any(|table| !resources[table][resource].is_null());
        if let Some(limit) = limit.filter(|_| !is_in_template) {
            resources["limits"][resource] = json!(format!("{limit}{unit}"));
            resources["requests"][resource] = json!(format!("{}{unit}", request.min(limit)));
        }
    }
}

fn append(list: &mut Value, item: Value) {
    match list.as_array_mut() {
        Some(items) => items.push(item),
        None => *list = json!([item]),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn job_from(template: Option<&str>) -> Result<Value> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, template.unwrap_or_default()).unwrap();
        let pod_template = template.map(|_| file.path().into());
        let cluster = Cluster {
            context: None,
            namespace: None,
            image: Some("box".into()),
            pod_template,
            deadline: Duration::from_secs(60),
        };
        let limits = Limits { memory: Some(1 << 30), cpus: Some(0.05), ..Limits::default() };
        build(&cluster, "job", &json!({ "ours": "yes" }), "/work", limits)
    }

    #[test]
    fn the_built_in_pod_is_not_privileged_and_has_the_roles_limits() {
        let job = job_from(None).unwrap();
        let pod = &job["spec"]["template"]["spec"];
        assert_eq!((&job["spec"]["backoffLimit"], &job["spec"]["activeDeadlineSeconds"]), (&json!(0), &json!(60)));
        assert_eq!(
            (&pod["hostUsers"], &pod["containers"][0]["securityContext"]["privileged"]),
            (&json!(false), &Value::Null)
        );
        let resources = json!({ "limits": { "memory": "1073741824", "cpu": "50m" }, "requests": { "memory": "268435456", "cpu": "50m" } });
        assert_eq!(pod["containers"][0]["resources"], resources);
    }

    #[test]
    fn a_template_keeps_its_own_settings_or_is_refused() {
        let template = "\u{feff}metadata: {labels: {team: a}}\r\nspec: {containers: [{name: c, resources: {limits: {memory: 2Gi}}}]}\r\n";
        let pod = &job_from(Some(template)).unwrap()["spec"]["template"];
        assert_eq!(pod["metadata"]["labels"], json!({ "team": "a", "ours": "yes" }));
        assert_eq!(pod["spec"]["containers"][0]["resources"]["limits"]["memory"], "2Gi");
        for broken in
            ["", "- a", "spec: 3", "spec: {containers: [7]}", "spec: {containers: [{name: c, resources: []}]}", "a: ["]
        {
            assert!(job_from(Some(broken)).is_err(), "{broken}");
        }
    }
}
