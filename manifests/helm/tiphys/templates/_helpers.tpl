{{- define "tiphys.labels" -}}
app.kubernetes.io/part-of: tiphys
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "tiphys.selector" -}}
app.kubernetes.io/name: tiphys-controller
{{- end }}

{{/* Not empty if the controller uses a database. */}}
{{- define "tiphys.database" -}}
{{- if or .Values.database.persistence .Values.database.synchronization }}true{{ end }}
{{- end }}

{{/* Annotations that restart the controller when one of the two keys changes that it reads only at its start. */}}
{{- define "tiphys.scope" -}}
{{- range $key, $value := pick .Values.config "instanceID" "namespace" }}
tiphys.io/{{ $key }}: {{ quote $value }}
{{- end }}
{{- end }}

{{/* The start of a role or a binding. It takes (list $ KIND NAME). */}}
{{- define "tiphys.rbac" -}}
{{- $root := index . 0 }}{{ $kind := index . 1 -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ index . 2 }}
  {{- if not (hasPrefix "Cluster" $kind) }}
  namespace: {{ $root.Release.Namespace | quote }}
  {{- end }}
  labels:
    {{- include "tiphys.labels" $root | nindent 4 }}
{{- end }}

{{/* A binding of the role (list $ KIND NAME) to the controller or, given a fourth item, to that group. */}}
{{- define "tiphys.binding" -}}
{{- $root := index . 0 }}{{ $kind := index . 1 }}{{ $name := index . 2 -}}
{{ include "tiphys.rbac" (list $root (print $kind "Binding") $name) }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  {{- if gt (len .) 3 }}
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: {{ index . 3 }}
  {{- else }}
  - kind: ServiceAccount
    name: tiphys-controller
    namespace: {{ $root.Release.Namespace | quote }}
  {{- end }}
{{- end }}

{{/* What the store and the archive both have. It takes (list $ NAME REVIEWS), the names of a Service and of a cluster role. */}}
{{- define "tiphys.served" -}}
{{- $root := index . 0 }}{{ $name := index . 1 }}{{ $reviews := index . 2 -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels:
    {{- include "tiphys.labels" $root | nindent 4 }}
spec:
  selector:
    {{- include "tiphys.selector" $root | nindent 4 }}
  publishNotReadyAddresses: true
  ports:
    - name: https
      port: 2747
      targetPort: tiphys-store
---
# What the controller needs to learn who calls, and what they may do.
{{ include "tiphys.rbac" (list $root "ClusterRole" $reviews) }}
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [get, delete]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list]}
---
{{ include "tiphys.binding" (list $root "ClusterRole" $reviews) }}
---
# Bind this cluster-wide to people whose kubeconfig has a client certificate and no token.
{{ include "tiphys.rbac" (list $root "ClusterRole" (print $name "-login")) }}
rules:
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [create]}
---
# Anyone may reach the Service through the API server: it checks each request itself.
{{ include "tiphys.binding" (list $root "Role" (print $name "-connect") "system:authenticated") }}
{{- end }}
