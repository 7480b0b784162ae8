# The controller in Argo's namespace, where it reads Argo's config map and caches and
# waits until Argo's controller has stopped. `tiphys check` fits it to an installation; see docs/migrating.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: argo
resources:
  - ../../base
components:
  - ../../components/database
patches:
  # Argo lets a workflow take the locks of any namespace, and those that are held must stay held.
  - target:
      kind: Deployment
      name: tiphys-controller
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --shared-lock-namespaces=*
  # Argo's CRDs and namespace stay its own: applying this does not change them, and deleting it does not take them along.
  - target:
      kind: CustomResourceDefinition
      name: .*\.argoproj\.io
    patch: |-
      $patch: delete
      apiVersion: apiextensions.k8s.io/v1
      kind: CustomResourceDefinition
      metadata:
        name: any
  - target:
      kind: Namespace
    patch: |-
      $patch: delete
      apiVersion: v1
      kind: Namespace
      metadata:
        name: any
