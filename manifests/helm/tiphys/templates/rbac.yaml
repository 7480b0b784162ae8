{{- /* manifests/base gives the reason for each right. */}}
{{- $scope := ternary "Role" "ClusterRole" .Values.namespaced -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tiphys-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tiphys.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
{{ include "tiphys.rbac" (list . "Role" "tiphys-controller") }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [workflow-controller-configmap], verbs: [list, watch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, create, update, delete]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
{{ include "tiphys.binding" (list . "Role" "tiphys-controller") }}
---
{{ include "tiphys.rbac" (list . $scope "tiphys-workflows") }}
rules:
  - {apiGroups: [argoproj.io], resources: [workflows], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [argoproj.io], resources: [cronworkflows], verbs: [get, list, watch, update]}
  - {apiGroups: [argoproj.io], resources: [workflows/finalizers, cronworkflows/finalizers], verbs: [update]}
  - {apiGroups: [argoproj.io], resources: [workflowtemplates], verbs: [get, list, watch]}
  - {apiGroups: [argoproj.io], resources: [workflowtaskresults], verbs: [list]}
  - {apiGroups: [argoproj.io], resources: [workflowtasksets], verbs: [get, create, delete]}
  - {apiGroups: [tiphys.io], resources: [workflowsegments], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [""], resources: [pods, persistentvolumeclaims], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, list, watch, create, delete]}
  {{- if .Values.rbac.cloneForCleanup }}
  - {apiGroups: [""], resources: [secrets, configmaps], verbs: [get, list, watch, create, update, delete]}
  {{- end }}
  {{- if .Values.rbac.readPullSecrets }}
  - {apiGroups: [""], resources: [secrets, serviceaccounts], verbs: [get]}
  {{- end }}
---
{{ include "tiphys.binding" (list . $scope "tiphys-workflows") }}
{{- if not .Values.namespaced }}
---
{{ include "tiphys.rbac" (list . "ClusterRole" "tiphys-cluster") }}
rules:
  - {apiGroups: [argoproj.io], resources: [clusterworkflowtemplates], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list, watch]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
{{ include "tiphys.binding" (list . "ClusterRole" "tiphys-cluster") }}
---
{{ include "tiphys.rbac" (list . "ClusterRole" "tiphys-segment-reader") }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [tiphys.io], resources: [workflowsegments], verbs: [get]}
---
{{ include "tiphys.rbac" (list . "ClusterRole" "tiphys-segment-writer") }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - {apiGroups: [tiphys.io], resources: [workflowsegments], verbs: [get, create]}
{{- end }}
