# The built-in store's Service and rights, wherever it keeps its content.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - service.yaml
  - rbac-controller.yaml
  - rbac-people.yaml
labels:
  - pairs:
      app.kubernetes.io/part-of: tiphys
patches:
  - target:
      kind: Deployment
      name: tiphys-controller
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/ports/-
        value:
          name: tiphys-store
          containerPort: 2747
      # The store reads its own pod, to learn which claim and Secrets no workflow may use.
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value:
          name: POD_NAME
          valueFrom:
            fieldRef:
              fieldPath: metadata.name
