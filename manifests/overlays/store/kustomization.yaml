# The controller as one replica that hosts the built-in store on a volume.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
components:
  - ../../components/store
  - ../../components/store-claim-volume
