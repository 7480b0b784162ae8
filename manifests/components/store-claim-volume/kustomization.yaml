# Hands the store's volume to the controller's user where Kubernetes does not apply fsGroup,
# as with hostPath. It runs as root, so leave it out under the restricted Pod Security level.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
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
            initContainers:
              - name: claim-volume
                image: tiphys-controller:dev
                imagePullPolicy: IfNotPresent
                args: [claim-volume, /var/lib/tiphys]
                volumeMounts:
                  - name: store
                    mountPath: /var/lib/tiphys
                resources:
                  requests:
                    cpu: 10m
                    memory: 32Mi
                securityContext:
                  runAsNonRoot: false
                  runAsUser: 0
                  allowPrivilegeEscalation: false
                  readOnlyRootFilesystem: true
                  capabilities:
                    drop: [ALL]
                    add: [CHOWN]
