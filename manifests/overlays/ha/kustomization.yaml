# Two replicas: one leads, and the other waits for its lease.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tiphys
resources:
  - ../../base
components:
  - ../../components/ha
