apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: tiphys
spec:
  groups:
    - name: tiphys
      rules:
        - alert: TiphysNotRunning
          expr: absent(argo_workflows_gauge{job="tiphys-controller"})
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "No controller leads with its caches filled, so no workflow moves."
        - alert: TiphysQueueFailing
          expr: sum by (queue) (tiphys_queue_failing{job="tiphys-controller"}) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value }} keys in the queue {{ $labels.queue }} keep failing."
        - alert: TiphysBacklog
          expr: histogram_quantile(0.99, sum by (queue, le) (rate(tiphys_queue_latency_seconds_bucket{job="tiphys-controller", queue=~"workflow|pod_cleanup"}[5m]))) > 10
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "Work waits {{ $value | humanizeDuration }} in the queue {{ $labels.queue }}."
        - alert: TiphysAPIErrors
          expr: sum(rate(argo_workflows_k8s_request_total{job="tiphys-controller", status_code=~"429|5.."}[5m])) / sum(rate(argo_workflows_k8s_request_total{job="tiphys-controller"}[5m])) > 0.05
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "The API server throttles or fails {{ $value | humanizePercentage }} of the calls."
        - alert: TiphysConfigStale
          expr: max(tiphys_config_stale{job="tiphys-controller"}) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "An edit of the config map is not in force."
        - alert: TiphysWorkflowNotStarted
          expr: max(tiphys_longest_workflow_wait_seconds{job="tiphys-controller", state="new"}) > 600
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "A workflow has had no status for {{ $value | humanizeDuration }}."
        - alert: TiphysPodPending
          expr: max(tiphys_longest_pod_wait_seconds{job="tiphys-controller", state="pending"}) > 1800
          for: 5m
          labels: {severity: info}
          annotations:
            summary: "A step has waited {{ $value | humanizeDuration }} for its pod to start."
        - alert: TiphysPodNotReleased
          expr: max by (state) (tiphys_longest_pod_wait_seconds{job="tiphys-controller", state=~"ended|terminating"}) > 900
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "A pod has been {{ $labels.state }} for {{ $value | humanizeDuration }} and still has the finalizer."
        - alert: TiphysDeletionBlocked
          expr: max by (finalizer) (tiphys_longest_finalizer_wait_seconds{job="tiphys-controller"}) > 3600
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.finalizer }} has held a deleted workflow for {{ $value | humanizeDuration }}."
        - alert: TiphysSafeguardFailed
          expr: sum by (reason) (increase(tiphys_lifecycle_failures_total{job="tiphys-controller", reason=~"DrainFailed|BudgetFailed|CloneFailed|CleanupAbandoned|ArtifactGCAbandoned|DiscardFailed"}[30m])) > 0
          labels: {severity: warning}
          annotations:
            summary: "A workflow had the event {{ $labels.reason }}, and may have left something behind or unprotected."
        - alert: TiphysControllerErrors
          expr: sum by (cause) (increase(argo_workflows_error_count{job="tiphys-controller"}[30m])) > 0
          labels: {severity: warning}
          annotations:
            summary: "The controller reported {{ $labels.cause }}."
        - alert: TiphysDatabaseDown
          expr: min by (database) (tiphys_database_up{job="tiphys-controller"}) == 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "The database for {{ $labels.database }} cannot be used, and whatever needs it waits."
        - alert: TiphysArchiveBacklog
          expr: max(tiphys_longest_workflow_wait_seconds{job="tiphys-controller", state="unarchived"}) > 600
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "A workflow has waited {{ $value | humanizeDuration }} for its record, and cannot be deleted."
