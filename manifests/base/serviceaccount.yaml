apiVersion: v1
kind: ServiceAccount
metadata:
  name: tiphys-controller
  # Named here too, so that kustomize moves the bindings' subjects when an overlay sets another.
  namespace: tiphys
