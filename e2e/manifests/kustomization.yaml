# What the e2e tests need on a real cluster.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../manifests/overlays/store
components:
  - ../../manifests/components/on-delete
patches:
  - target: {kind: Deployment, name: tiphys-controller}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --executor-plugins}
