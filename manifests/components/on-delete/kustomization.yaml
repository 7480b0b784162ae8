# Lets the controller clone the Secrets and ConfigMaps that a cleanup on deletion uses,
# so that the cleanup still works when they are deleted along with the workflow.
# RBAC cannot confine this to the clones: the controller can then read, change and
# delete every Secret and ConfigMap in the cluster, service account tokens included.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target:
      kind: ClusterRole
      name: tiphys-workflows
    patch: |-
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [secrets, configmaps]
          verbs: [get, list, watch, create, update, delete]
