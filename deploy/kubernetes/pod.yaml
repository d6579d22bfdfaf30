# The pod in which checkrein runs a task on Kubernetes. This is the built-in template. To change it, save a copy in your
# config directory, and name that as `pod_template`.
#
# checkrein sets the first container's image, command and resource limits, and gives it a volume for its files.
apiVersion: v1
kind: Pod
spec:
  # A sandbox creates namespaces and mounts its own /proc. In a pod with a user namespace, the three settings below that
  # allow this give no rights on the node.
  hostUsers: false
  automountServiceAccountToken: false
  enableServiceLinks: false
  containers:
    - name: worker
      securityContext:
        runAsUser: 1000
        runAsGroup: 1000
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
        procMount: Unmasked
        seccompProfile: { type: Unconfined }
        appArmorProfile: { type: Unconfined }
