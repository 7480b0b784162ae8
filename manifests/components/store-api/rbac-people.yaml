# Bind these two in a namespace. The built-in roles view, edit and admin take them in.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tiphys-store-reader
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [tiphys.io]
    resources: [packages, artifacts]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tiphys-store-writer
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [tiphys.io]
    resources: [packages, artifacts]
    verbs: [get, list, create, delete]
  # A package's metadata can be edited.
  - apiGroups: [tiphys.io]
    resources: [packages]
    verbs: [update]
---
# Bind this cluster-wide to people whose kubeconfig has a client certificate and no token.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tiphys-store-login
rules:
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [create]
---
# Anyone may reach the store through the API server, as any pod can directly: it checks each request itself.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tiphys-store-connect
  namespace: tiphys
rules:
  - apiGroups: [""]
    resources: [services]
    resourceNames: [tiphys-store]
    verbs: [get]
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["http:tiphys-store:http", "https:tiphys-store:https"]
    verbs: [get, update, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tiphys-store-connect
  namespace: tiphys
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tiphys-store-connect
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:authenticated
