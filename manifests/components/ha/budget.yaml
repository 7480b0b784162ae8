apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tiphys-controller
  labels:
    app.kubernetes.io/name: tiphys-controller
    app.kubernetes.io/part-of: tiphys
spec:
  maxUnavailable: 1
  # A replica that cannot become ready must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: tiphys-controller
