# The controller, with the right to clone the Secrets and ConfigMaps that a cleanup on
# deletion uses. That opens all of them to it: see the component.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
components:
  - ../../components/on-delete
