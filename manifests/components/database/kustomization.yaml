# What the controller needs for the config map's keys persistence and synchronization,
# and the Service through which `tiphys` reads the archive. See docs/history.md.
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
        path: /spec/template/spec/containers/0/args/-
        value: --serve-archive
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
