# What belongs to no namespace. The controller also runs without these rights.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tiphys-cluster
rules:
  - apiGroups: [argoproj.io]
    resources: [clusterworkflowtemplates]
    verbs: [get, list, watch]
  # A namespace's label may limit the workflows that run in it at once.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  # The controller does not act while Argo's can. It looks for that in every namespace, and asks what its account may do.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tiphys-cluster
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tiphys-cluster
subjects:
  - kind: ServiceAccount
    name: tiphys-controller
    namespace: tiphys
