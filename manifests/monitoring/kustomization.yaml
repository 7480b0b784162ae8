# Scraping and alerts for the Prometheus Operator, and a dashboard for Grafana's sidecar. See docs/operations.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tiphys
resources:
  - podmonitor.yaml
  - alerts.yaml
configMapGenerator:
  - name: tiphys-dashboard
    files: [tiphys.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"
labels:
  - pairs:
      app.kubernetes.io/part-of: tiphys
