# As ../store, but nothing runs as root. The volume must be of a kind to which Kubernetes applies fsGroup.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
components:
  - ../../components/store
