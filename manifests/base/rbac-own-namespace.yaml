# What the controller needs in its own namespace: its settings, the memoization caches and its leader lease.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tiphys-controller
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [workflow-controller-configmap]
    verbs: [list, watch]
  # Workflows choose the names of their caches, and of the maps of artifact repositories that they share.
  # These rights also let a cleanup on deletion clone config maps here, and the clones must be deleted.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create, update, delete]
  # The controller does not act while Argo's can.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # The lease's name depends on the config map's instanceID.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tiphys-controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tiphys-controller
subjects:
  - kind: ServiceAccount
    name: tiphys-controller
    namespace: tiphys
