# Runs the pipeline each night, for the day of its slot.
#   tiphys run examples/etl --scheduled-time 2026-03-01T02:00:00Z --approve review
apiVersion: argoproj.io/v1alpha1
kind: CronWorkflow
metadata:
  name: etl-nightly
spec:
  schedules: ["0 2 * * *"]
  timezone: UTC
  concurrencyPolicy: Forbid
  workflowSpec:
    workflowTemplateRef: {name: etl}
    arguments:
      parameters: [{name: day, value: "{{=workflow.scheduledTime[:10]}}"}]
