# The rights that checkrein needs in a worker's namespace. Bind this role to the user in your kubeconfig:
#
#     kubectl -n agents apply -f rbac.yaml
#     kubectl -n agents create rolebinding checkrein --role checkrein --user YOU
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: checkrein
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, list, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list]
  # kubectl opens a WebSocket with `get`, and falls back to `create`.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  # An event says why a Job has no pod, as when a quota is used up.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
