apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: tiphys-controller
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: tiphys-controller
  # The alerts and the dashboard select job="tiphys-controller", which keeps Argo's controller out of them.
  jobLabel: app.kubernetes.io/name
  podMetricsEndpoints:
    - port: metrics
