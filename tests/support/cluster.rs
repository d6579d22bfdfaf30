//! A worker named `box` in the Kubernetes that `.ci/try-cluster` has started.

use std::path::PathBuf;

use super::{CommandOutput, Value, World, ensure, eventually, json, text};

/// The image that the cluster has. It holds no programs, so a pod mounts the node's.
pub const IMAGE: &str = "checkrein.test/empty:1";

/// A namespace of the test's own, in which the test's user has only the rights in `deploy/kubernetes/rbac.yaml`.
pub struct ClusterWorker<'a> {
    world: &'a World,
    directory: PathBuf,
    namespace: String,
    /// The pod template, as it was when the worker was started.
    pub pod: Value,
}

impl<'a> ClusterWorker<'a> {
    /// `settings` is the rest of the worker's table, and may be followed by other tables.
    pub fn start(world: &'a World, settings: &str) -> Self {
        let directory = PathBuf::from(std::env::var("CHECKREIN_TEST_CLUSTER").expect("run this with .ci/try-cluster"));
        let namespace = format!("test{}", world.marker().replace('.', "-"));
        let at = directory.display();
        world.shell(&format!("mkdir -p ~/bin; ln -s {at}/conda/bin/kubectl ~/bin/"));
        world.shell("install -m 755 \"$CHECKREIN\" ~/../checkrein-for-pods");
        world.export("KUBECONFIG", &format!("{at}/state/developer.kubeconfig"));

        // This cluster's containerd is too old for a pod with a user namespace.
        let container = json!({
            "name": "worker",
            "securityContext": { "privileged": true, "runAsUser": 1000, "runAsGroup": 1000 },
            "volumeMounts": [],
        });
        let spec = json!({ "hostNetwork": true, "automountServiceAccountToken": false, "containers": [container], "volumes": [] });
        let mut worker = Self { world, directory, namespace, pod: json!({ "spec": spec }) };
        worker.mount("/usr", "/usr");
        worker.mount("/etc/alternatives", "/etc/alternatives");
        worker.mount(&world.root.join("checkrein-for-pods").display().to_string(), "/opt/bin/checkrein");

        let namespace = &worker.namespace;
        world.write(world.root.join("rbac.yaml"), include_str!("../../deploy/kubernetes/rbac.yaml"));
        worker.kubectl(&["create", "namespace", namespace]);
        worker.kubectl(&["apply", "--filename", &world.root.join("rbac.yaml").display().to_string()]);
        worker.kubectl(&["create", "rolebinding", "checkrein", "--role", "checkrein", "--user", "developer"]);
        eventually(|| ensure(!worker.list("serviceaccounts").is_empty(), "the namespace's service account"));
        let table =
            format!("context = 'test', namespace = '{namespace}', image = '{IMAGE}', pod_template = 'pod.yaml'");
        world.append_config(&format!("[workers.box]\nkubernetes = {{ {table} }}\n{settings}"));
        worker
    }

    /// Adds a path of the node to the pod template.
    pub fn mount(&mut self, on_node: &str, in_pod: &str) {
        let volumes = self.pod["spec"]["volumes"].as_array_mut().unwrap();
        let name = format!("node-{}", volumes.len());
        volumes.push(json!({ "name": name, "hostPath": { "path": on_node } }));
        let mounts = self.pod["spec"]["containers"][0]["volumeMounts"].as_array_mut().unwrap();
        mounts.push(json!({ "name": name, "mountPath": in_pod, "readOnly": true }));
        self.save_template(&self.pod);
    }

    pub fn save_template(&self, pod: &Value) {
        self.world.write_config("pod.yaml", &pod.to_string());
    }

    /// Runs kubectl in the test's namespace, as the cluster's administrator.
    pub fn try_kubectl(&self, arguments: &[&str]) -> CommandOutput {
        let mut kubectl = self.world.command(self.directory.join("conda/bin/kubectl"));
        kubectl.env("KUBECONFIG", self.directory.join("state/admin.kubeconfig"));
        World::output_of(kubectl.args(["--namespace", &self.namespace]).args(arguments))
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        let output = self.try_kubectl(arguments);
        assert_eq!(output.code, 0, "{arguments:?}: {output:?}");
        output.stdout
    }

    #[track_caller]
    pub fn list(&self, resource: &str) -> Vec<Value> {
        let list: Value = serde_json::from_str(&self.kubectl(&["get", resource, "--output", "json"])).unwrap();
        list["items"].as_array().unwrap().clone()
    }

    /// Returns the name of the pod in which the task's latest run is.
    #[track_caller]
    pub fn pod_of(&self, id: &str) -> String {
        let run = self.world.latest_run(id)["id"].clone();
        let pod = self.list("pods").into_iter().find(|pod| pod["metadata"]["annotations"]["checkrein/id"] == run);
        text(&pod.unwrap()["metadata"]["name"]).to_owned()
    }

    #[track_caller]
    pub fn wait_until_no_job_is_left(&self) {
        eventually(|| {
            let left = self.kubectl(&["get", "jobs,pods", "--no-headers"]);
            ensure(left.is_empty(), left)
        });
    }
}

impl Drop for ClusterWorker<'_> {
    fn drop(&mut self) {
        self.try_kubectl(&["delete", "namespace", &self.namespace, "--wait=false"]);
    }
}
