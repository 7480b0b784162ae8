{{- $config := deepCopy .Values.config }}
{{- range $key, $value := .Values.database }}
{{- if hasKey $config $key }}
{{- fail (printf "config.%s: set it as database.%s, which also adds the rights that it needs" $key $key) }}
{{- else if $value }}
{{- $_ := set $config $key $value }}
{{- end }}
{{- end }}
{{- with $config }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: workflow-controller-configmap
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "tiphys.labels" $ | nindent 4 }}
data:
  {{- range $key, $value := . }}
  {{- /* Text is taken for YAML, as in a config map. */}}
  {{ quote $key }}: {{ ternary $value (toYaml $value) (kindIs "string" $value) | toJson }}
  {{- end }}
{{- end }}
