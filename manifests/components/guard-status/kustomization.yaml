# Keeps anyone but the controller from writing that a workflow runs or holds a lock. Needs Kubernetes 1.30.
# It also refuses a workflow that comes back from a backup, and the writes of Argo's controller.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - policy.yaml
labels:
  - pairs:
      app.kubernetes.io/part-of: tiphys
