# What the controller needs wherever workflows run.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tiphys-workflows
rules:
  - apiGroups: [argoproj.io]
    resources: [workflows]
    verbs: [get, list, watch, update]
  # Lets a pod's owner reference set blockOwnerDeletion.
  - apiGroups: [argoproj.io]
    resources: [workflows/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
  # Results too large for a termination message are read from the log.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # A safe shutdown, and a cleanup in a live pod, run a command in a step's container.
  # Opening the stream over WebSocket is a get, and over SPDY a create.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  # A budget keeps the steps that shut down safely from being evicted.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch, create, delete]
  # Parameters may take their values from config maps.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tiphys-workflows
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tiphys-workflows
subjects:
  - kind: ServiceAccount
    name: tiphys-controller
    namespace: tiphys
