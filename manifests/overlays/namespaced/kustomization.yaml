# The controller for the workflows of its own namespace, with no cluster role.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
patches:
  - target:
      kind: Deployment
      name: tiphys-controller
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --namespaced
  - patch: |-
      $patch: delete
      apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRole
      metadata:
        name: tiphys-cluster
  - patch: |-
      $patch: delete
      apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRoleBinding
      metadata:
        name: tiphys-cluster
  - target:
      kind: ClusterRole
      name: tiphys-segment-.*
    patch: |-
      $patch: delete
      apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRole
      metadata:
        name: any
  # The same rules as in base, confined to one namespace.
  - target:
      kind: ClusterRole
      name: tiphys-workflows
    options:
      allowKindChange: true
    patch: |-
      - op: replace
        path: /kind
        value: Role
      - op: add
        path: /metadata/namespace
        value: tiphys
  - target:
      kind: ClusterRoleBinding
      name: tiphys-workflows
    options:
      allowKindChange: true
    patch: |-
      - op: replace
        path: /kind
        value: RoleBinding
      - op: add
        path: /metadata/namespace
        value: tiphys
      - op: replace
        path: /roleRef/kind
        value: Role
