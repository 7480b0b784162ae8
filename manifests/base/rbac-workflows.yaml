# What the controller needs wherever workflows run.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tiphys-workflows
rules:
  # A CronWorkflow creates workflows, and patches them to replace them. TTLs and history limits delete them.
  - apiGroups: [argoproj.io]
    resources: [workflows]
    verbs: [get, list, watch, create, update, patch, delete]
  # These hold the nodes of a workflow that is too large for one object.
  - apiGroups: [tiphys.io]
    resources: [workflowsegments]
    verbs: [get, list, watch, create, delete]
  # Lets a pod's owner reference set blockOwnerDeletion.
  - apiGroups: [argoproj.io]
    resources: [workflows/finalizers]
    verbs: [update]
  - apiGroups: [argoproj.io]
    resources: [workflowtemplates]
    verbs: [get, list, watch]
  # Pods that Argo's controller made report their outputs in these.
  - apiGroups: [argoproj.io]
    resources: [workflowtaskresults]
    verbs: [list]
  # Argo's agent takes its work from these, and answers there.
  - apiGroups: [argoproj.io]
    resources: [workflowtasksets]
    verbs: [get, create, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
  # Results too large for a termination message are read from the log.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # Kill commands, progress, a safe shutdown and a cleanup in a live pod run a command in a step's container.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create]
  # A budget keeps the steps that shut down safely from being evicted, and a workflow may ask for one of its own.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, delete]
  # These are a workflow's volumeClaimTemplates. The patch lets a claim go while finished pods still name it.
  # Those that a cleanup on deletion needs have no owner reference, and are watched instead.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch, create, patch, delete]
  # Config maps hold the values of parameters, the sizes of semaphores and artifact repositories.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # A CronWorkflow's status is written in place.
  - apiGroups: [argoproj.io]
    resources: [cronworkflows]
    verbs: [get, list, watch, update]
  # Lets a workflow's owner reference set blockOwnerDeletion.
  - apiGroups: [argoproj.io]
    resources: [cronworkflows/finalizers]
    verbs: [update]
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
