{{- if .Values.monitoring.enabled }}
{{- $labels := merge (include "tiphys.labels" . | fromYaml) .Values.monitoring.labels }}
{{- range list "podmonitor" "alerts" }}
{{- $object := $.Files.Get (printf "files/monitoring/%s.yaml" .) | fromYaml }}
{{- $_ := merge $object.metadata (dict "namespace" $.Release.Namespace "labels" $labels) }}
{{ toYaml $object }}
---
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: tiphys-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tiphys.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  tiphys.json: {{ .Files.Get "files/monitoring/dashboard.json" | toJson }}
{{- end }}
