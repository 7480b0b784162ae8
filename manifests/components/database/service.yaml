apiVersion: v1
kind: Service
metadata:
  name: tiphys-archive
  namespace: tiphys
spec:
  selector:
    app.kubernetes.io/name: tiphys-controller
  # The archive is served before the controller has its lease and its caches, on the store's port.
  publishNotReadyAddresses: true
  ports:
    - name: https
      port: 2747
      targetPort: tiphys-store
