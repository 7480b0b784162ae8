apiVersion: v1
kind: Service
metadata:
  name: tiphys-store
  namespace: tiphys
spec:
  selector:
    app.kubernetes.io/name: tiphys-controller
  # The store serves before the controller has its lease and its caches.
  publishNotReadyAddresses: true
  ports:
    # The name, http or https, tells `tiphys package` the scheme.
    - name: https
      port: 2747
      targetPort: tiphys-store
