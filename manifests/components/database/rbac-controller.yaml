# The user and the password of each database. Add resourceNames to narrow this to their Secrets.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tiphys-database
  namespace: tiphys
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tiphys-database
  namespace: tiphys
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: tiphys-database
subjects:
  - kind: ServiceAccount
    name: tiphys-controller
    namespace: tiphys
---
# What the controller needs to learn who asks for the archive, and which workflows they may read.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tiphys-archive
rules:
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [get, delete]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list]
---
# Its subject also tells `tiphys` where the controller is, which only the cluster's administrators can say.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tiphys-archive
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tiphys-archive
subjects:
  - kind: ServiceAccount
    name: tiphys-controller
    namespace: tiphys
