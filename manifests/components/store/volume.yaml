apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tiphys-store
  namespace: tiphys
  labels:
    app.kubernetes.io/part-of: tiphys
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 20Gi
