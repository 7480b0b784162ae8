# Bind these two in a namespace, to those who may read and edit its workflows. The built-in roles view, edit and admin take them in.
# A large workflow's nodes are in WorkflowSegments.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tiphys-segment-reader
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [tiphys.io]
    resources: [workflowsegments]
    verbs: [get]
---
# Only a retry that changes very many nodes needs this.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tiphys-segment-writer
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [tiphys.io]
    resources: [workflowsegments]
    verbs: [get, create]
