# What the e2e tests need on a real cluster.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../manifests/overlays/store
components:
  - ../../manifests/components/on-delete
