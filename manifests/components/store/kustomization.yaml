# The built-in store on a volume, which one replica has to itself.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - volume.yaml
  - rbac-volume.yaml
components:
  - ../store-api
patches:
  - target:
      kind: Deployment
      name: tiphys-controller
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --packages-dir=/var/lib/tiphys
      # Half the volume, so that one namespace cannot fill it.
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --store-namespace-quota=10Gi
  - target:
      kind: Deployment
      name: tiphys-controller
    patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: tiphys-controller
      spec:
        replicas: 1
        strategy:
          type: Recreate
        template:
          spec:
            securityContext:
              fsGroup: 65532
              fsGroupChangePolicy: OnRootMismatch
            containers:
              - name: controller
                volumeMounts:
                  - name: store
                    mountPath: /var/lib/tiphys
            volumes:
              - name: store
                persistentVolumeClaim:
                  claimName: tiphys-store
