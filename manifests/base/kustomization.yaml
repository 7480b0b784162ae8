# The controller for every namespace of a cluster.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tiphys
resources:
  - ../crds
  - namespace.yaml
  - serviceaccount.yaml
  - rbac-own-namespace.yaml
  - rbac-workflows.yaml
  - rbac-cluster.yaml
  - rbac-people.yaml
  - deployment.yaml
labels:
  - pairs:
      app.kubernetes.io/part-of: tiphys
