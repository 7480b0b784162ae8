# Lets Argo's server download artifacts and archived logs from the built-in store. Add it to
# the kustomization that installs Argo, not to Tiphys's. values.yaml is the same for Argo's Helm chart.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: deployment.yaml
    target:
      kind: Deployment
      name: argo-server
