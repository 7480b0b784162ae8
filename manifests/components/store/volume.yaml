apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tiphys-store
  namespace: tiphys
  labels:
    app.kubernetes.io/part-of: tiphys
    # `kubectl delete -k DIR -l '!tiphys.io/keep'` leaves the claim.
    tiphys.io/keep: "true"
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 20Gi
