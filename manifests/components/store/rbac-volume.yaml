# The store sets its volume's reclaim policy to Retain, so that deleting the claim loses nothing.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tiphys-store-volume
  labels:
    app.kubernetes.io/part-of: tiphys
rules:
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tiphys-store-volume
  labels:
    app.kubernetes.io/part-of: tiphys
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: tiphys-store-volume
subjects:
  - kind: ServiceAccount
    name: tiphys-controller
    namespace: tiphys
