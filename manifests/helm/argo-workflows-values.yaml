# Values for Argo's chart, argo-workflows, when its controller's image is Tiphys's. They are optional: see docs/migrating.md.
# Helm does not merge lists, so if the release has extraObjects already, add these items to them.
extraObjects:
  - |
    {{- $name := printf "%s-tiphys" (include "argo-workflows.controller.fullname" .) }}
    {{- $namespace := include "argo-workflows.namespace" . }}
    {{- $account := include "argo-workflows.controllerServiceAccountName" . }}
    {{- $kind := ternary "Role" "ClusterRole" .Values.singleNamespace }}
    apiVersion: rbac.authorization.k8s.io/v1
    kind: {{ $kind }}
    metadata:
      name: {{ $name }}
      {{- if .Values.singleNamespace }}
      namespace: {{ quote $namespace }}
      {{- end }}
    rules:
      # The nodes of a workflow that is too large for one object.
      - {apiGroups: [tiphys.io], resources: [workflowsegments], verbs: [get, list, watch, create, delete]}
      # Large outputs, once the container that holds them has stopped waiting for a controller.
      - {apiGroups: [""], resources: [pods/log], verbs: [get]}
      # The budgets of a safe shutdown and the claims of a cleanup on deletion, which have no owner reference.
      - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
      - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [list, watch, patch]}
    ---
    apiVersion: rbac.authorization.k8s.io/v1
    kind: {{ $kind }}Binding
    metadata:
      name: {{ $name }}
      {{- if .Values.singleNamespace }}
      namespace: {{ quote $namespace }}
      {{- end }}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
    subjects:
      - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ quote $namespace }}}
    ---
    apiVersion: rbac.authorization.k8s.io/v1
    kind: Role
    metadata: {name: {{ $name }}-own, namespace: {{ quote $namespace }}}
    rules:
      # The record of repeated creates. Without it, each new leader releases no pod in its first minute.
      - {apiGroups: [""], resources: [configmaps], verbs: [create, update]}
    ---
    apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata: {name: {{ $name }}-own, namespace: {{ quote $namespace }}}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-own}
    subjects:
      - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ quote $namespace }}}
  - |
    {{- if .Values.crds.install }}
    apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata:
      name: workflowsegments.tiphys.io
      labels: {tiphys.io/keep: "true"}
      # A rollback must not delete the nodes of workflows.
      annotations: {helm.sh/resource-policy: keep}
    spec:
      group: tiphys.io
      scope: Namespaced
      names: {kind: WorkflowSegment, listKind: WorkflowSegmentList, plural: workflowsegments, singular: workflowsegment}
      versions:
        - name: v1alpha1
          served: true
          storage: true
          additionalPrinterColumns:
            - {name: Bytes, type: string, jsonPath: .metadata.annotations.tiphys\.io/bytes}
            - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
          schema:
            openAPIV3Schema:
              description: A part of the nodes of a Workflow that is too large for one object. The controller deletes it once no Workflow needs it.
              type: object
              required: [data]
              properties: {apiVersion: {type: string}, kind: {type: string}, metadata: {type: object}, data: {type: string}}
    {{- end }}
