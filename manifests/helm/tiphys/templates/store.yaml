{{- if ne .Values.store.type "none" }}
{{ include "tiphys.served" (list . "tiphys-store" "tiphys-store-reviews") }}
---
{{ include "tiphys.rbac" (list . "Role" "tiphys-store-connect") }}
rules:
  - {apiGroups: [""], resources: [services], resourceNames: [tiphys-store], verbs: [get]}
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["http:tiphys-store:http", "https:tiphys-store:https"]
    verbs: [get, update, patch, delete]
---
{{ include "tiphys.rbac" (list . "ClusterRole" "tiphys-store-reader") }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [tiphys.io], resources: [packages, artifacts], verbs: [get, list]}
---
{{ include "tiphys.rbac" (list . "ClusterRole" "tiphys-store-writer") }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - {apiGroups: [tiphys.io], resources: [packages, artifacts], verbs: [get, list, create, delete]}
  - {apiGroups: [tiphys.io], resources: [packages], verbs: [update]}
{{- end }}
{{- if eq .Values.store.type "volume" }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tiphys-store
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tiphys.labels" . | nindent 4 }}
    tiphys.io/keep: "true"
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.store.volume.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote .Values.store.volume.size }}
---
# The store sets its volume's reclaim policy to Retain.
{{ include "tiphys.rbac" (list . "ClusterRole" "tiphys-store-volume") }}
rules:
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [patch]}
---
{{ include "tiphys.binding" (list . "ClusterRole" "tiphys-store-volume") }}
{{- end }}
