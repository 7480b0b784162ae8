# Lets the controller read a pod's pull secrets, to look up the entrypoint of a private
# image. This opens every secret in the cluster to it; to avoid that, give such containers
# a command or list their images under "images" in workflow-controller-configmap.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
patches:
  - target:
      kind: ClusterRole
      name: tiphys-workflows
    patch: |-
      - op: add
        path: /rules/-
        value:
          apiGroups: [""]
          resources: [secrets, serviceaccounts]
          verbs: [get]
