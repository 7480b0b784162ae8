# Anyone may find the archive and reach it through the API server: it checks each request itself.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tiphys-archive-find
rules:
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings]
    resourceNames: [tiphys-archive]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tiphys-archive-find
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tiphys-archive-find
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:authenticated
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tiphys-archive-connect
  namespace: tiphys
rules:
  - apiGroups: [""]
    resources: [services]
    resourceNames: [tiphys-archive]
    verbs: [get]
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["https:tiphys-archive:https"]
    verbs: [get, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tiphys-archive-connect
  namespace: tiphys
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tiphys-archive-connect
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:authenticated
---
# Bind this cluster-wide to people whose kubeconfig has a client certificate and no token.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tiphys-archive-login
rules:
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [create]
