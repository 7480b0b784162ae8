{{- $store := .Values.store }}
{{- $volume := eq $store.type "volume" }}
{{- $several := gt (int .Values.replicas) 1 }}
{{- $served := or (ne $store.type "none") (include "tiphys.database" .) }}
{{- if and $volume $several }}
{{- fail "store.type=volume is for one replica, which has the volume to itself: set replicas=1, or store.type=s3" }}
{{- end }}
{{- if and $store.tlsSecretName (not $served) }}
{{- fail "store.tlsSecretName needs a store.type, or a database" }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tiphys-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tiphys.selector" . | nindent 4 }}
    {{- include "tiphys.labels" . | nindent 4 }}
spec:
  replicas: {{ int .Values.replicas }}
  {{- if $volume }}
  strategy:
    type: Recreate
  {{- else if $several }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  {{- end }}
  selector:
    matchLabels:
      {{- include "tiphys.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "tiphys.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with merge (dict) .Values.podAnnotations (include "tiphys.scope" . | fromYaml) }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: tiphys-controller
      {{- with .Values.images.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- if $several }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "tiphys.selector" . | nindent 14 }}
      {{- if not .Values.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "tiphys.selector" . | nindent 20 }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
        {{- if $volume }}
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        {{- end }}
      {{- if and $volume $store.volume.chown }}
      initContainers:
        - name: claim-volume
          image: {{ quote .Values.images.controller }}
          imagePullPolicy: {{ .Values.images.pullPolicy }}
          args: [claim-volume, /var/lib/tiphys]
          volumeMounts:
            - {name: store, mountPath: /var/lib/tiphys}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
      {{- end }}
      containers:
        - name: controller
          image: {{ quote .Values.images.controller }}
          imagePullPolicy: {{ .Values.images.pullPolicy }}
          args:
            - {{ print "--executor-image=" .Values.images.executor | quote }}
            - {{ print "--agent-image=" .Values.images.agent | quote }}
            {{- if .Values.namespaced }}
            - --namespaced
            {{- end }}
            {{- if $volume }}
            - --packages-dir=/var/lib/tiphys
            - --store-namespace-quota={{ $store.volume.namespaceQuota }}
            {{- end }}
            {{- if $store.tlsSecretName }}
            - --store-tls-dir=/etc/tiphys/store-tls
            {{- end }}
            {{- if include "tiphys.database" . }}
            - --serve-archive
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: ARGO_SERVICE_ACCOUNT, valueFrom: {fieldRef: {fieldPath: spec.serviceAccountName}}}
            {{- if ne $store.type "none" }}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            {{- end }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          {{- if eq $store.type "s3" }}
          envFrom:
            - secretRef: {name: {{ quote $store.s3.secretName }}}
          {{- end }}
          ports:
            {{- if $served }}
            - {name: tiphys-store, containerPort: 2747}
            {{- end }}
            - {name: health, containerPort: 6060}
            - {name: metrics, containerPort: 9090}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      {{- if or $volume $store.tlsSecretName }}
          volumeMounts:
            {{- if $store.tlsSecretName }}
            - {name: store-tls, mountPath: /etc/tiphys/store-tls, readOnly: true}
            {{- end }}
            {{- if $volume }}
            - {name: store, mountPath: /var/lib/tiphys}
            {{- end }}
      volumes:
        {{- with $store.tlsSecretName }}
        - {name: store-tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- if $volume }}
        - {name: store, persistentVolumeClaim: {claimName: tiphys-store}}
        {{- end }}
      {{- end }}
{{- if $several }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tiphys-controller
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tiphys.selector" . | nindent 4 }}
    {{- include "tiphys.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "tiphys.selector" . | nindent 6 }}
{{- end }}
