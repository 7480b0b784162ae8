# Add the keys of workflow-controller-configmap that the canary should have too, such as artifactRepository.
apiVersion: v1
kind: ConfigMap
metadata:
  name: tiphys-canary
  labels:
    app.kubernetes.io/part-of: tiphys
data:
  instanceID: tiphys
