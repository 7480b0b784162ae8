# What the controller needs in its own namespace: its settings and its leader lease.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tiphys-controller
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [workflow-controller-configmap]
    verbs: [list, watch]
  # RBAC cannot restrict a create by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [workflow-controller]
    verbs: [get, update]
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
