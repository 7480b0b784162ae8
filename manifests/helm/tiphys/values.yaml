# Objects have fixed names, by which `tiphys` finds them, so a cluster has one release of this chart.

images:
  controller: tiphys-controller:dev
  # These two run in the workflows' pods.
  executor: tiphys-exec:dev
  agent: tiphys-agent:dev
  pullPolicy: IfNotPresent
  # Names of Secrets, for the controller's own image.
  pullSecrets: []

crds:
  # They are upgraded with the release, and stay after an uninstall. Turn this off if something else owns them.
  install: true

# With more than one, the others stand by for the lease, spread over zones and Nodes, under a PodDisruptionBudget.
replicas: 1

# Run only the workflows of the release's namespace, with no cluster role for them.
namespaced: false

# Keys of the controller's config map, as YAML; see docs/configuration.md. With none, the chart leaves that map to you.
config: {}

# The built-in store of packages and artifacts; see docs/packages.md.
store:
  # none, volume (for one replica, and with the history) or s3.
  type: none
  volume:
    # The claim stays after an uninstall.
    size: 20Gi
    storageClassName: ""
    # Half the volume, so that one namespace cannot fill it.
    namespaceQuota: 10Gi
    # Run an init container as root that hands the volume to the controller's user, as hostPath and NFS volumes need.
    # Turn it off under the restricted Pod Security level.
    chown: true
  s3:
    # It holds ARGO_PACKAGES_S3, the bucket's URL, and without a workload identity AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
    secretName: tiphys-store-s3
  # A Secret with tls.crt and tls.key, in place of the store's own certificate.
  tlsSecretName: ""

# PostgreSQL or MySQL, as the config map's keys of these names; see docs/history.md. Either adds the rights and the Service for it.
database:
  persistence: {}
  synchronization: {}

# A PodMonitor and alerts for the Prometheus Operator, and a dashboard for Grafana's sidecar; see docs/operations.md.
monitoring:
  enabled: false
  # Those by which Prometheus selects its monitors and rules.
  labels: {}

# Each of these opens every Secret of the workflows' namespaces to the controller.
rbac:
  # Clone the Secrets and ConfigMaps that a cleanup on deletion uses; see docs/on-delete.md.
  cloneForCleanup: false
  # Read pull secrets, to look up the entrypoints of private images.
  readPullSecrets: false

serviceAccount:
  annotations: {}

# No memory limit: use grows with the number of live workflows and pods.
resources:
  requests:
    cpu: 100m
    memory: 256Mi

extraArgs: []
extraEnv: []
podAnnotations: {}
podLabels: {}
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
# This replaces the preference of several replicas for different Nodes.
affinity: {}
priorityClassName: ""
