# Two replicas: one leads, and the other waits for its lease.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - budget.yaml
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
        replicas: 2
        # A standby is ready once it has seen a leader, so an update never waits for the lease.
        strategy:
          type: RollingUpdate
          rollingUpdate:
            maxSurge: 1
            maxUnavailable: 0
        template:
          spec:
            # Preferred, so that a cluster of one node or one zone still runs both.
            topologySpreadConstraints:
              - topologyKey: topology.kubernetes.io/zone
                maxSkew: 1
                whenUnsatisfiable: ScheduleAnyway
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: tiphys-controller
            affinity:
              podAntiAffinity:
                preferredDuringSchedulingIgnoredDuringExecution:
                  - weight: 100
                    podAffinityTerm:
                      topologyKey: kubernetes.io/hostname
                      labelSelector:
                        matchLabels:
                          app.kubernetes.io/name: tiphys-controller
