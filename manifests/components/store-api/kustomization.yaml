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
      # The store reads its own pod, to learn which claim and Secrets no workflow may use.
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value:
          name: POD_NAME
          valueFrom:
            fieldRef:
              fieldPath: metadata.name
  # This is merged, since components/database has the same port.
  - target:
      kind: Deployment
      name: tiphys-controller
    patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: tiphys-controller
      spec:
        template:
          spec:
            containers:
              - name: controller
                ports:
                  - name: tiphys-store
                    containerPort: 2747
