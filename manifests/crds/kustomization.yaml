# Spec and status are schemaless and atomic: the controller validates them, and the
# API server neither walks nor tracks the fields of a large status on every write.
# There is no status subresource, because Argo's clients write status with the object.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - clusterworkflowtemplates.yaml
  - cronworkflows.yaml
  - workfloweventbindings.yaml
  - workflows.yaml
  - workflowsegments.yaml
  - workflowtemplates.yaml
