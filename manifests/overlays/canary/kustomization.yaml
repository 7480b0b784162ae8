# The controller beside Argo's, for only the workflows that are labelled
# workflows.argoproj.io/controller-instanceid: tiphys. See docs/migrating.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: argo
resources:
  - ../in-place
  - configmap.yaml
patches:
  - target:
      kind: Deployment
      name: tiphys-controller
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --configmap=tiphys-canary
  - target:
      kind: Role
      name: tiphys-controller
    patch: |-
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [configmaps]
          resourceNames: [tiphys-canary]
          verbs: [list, watch]
