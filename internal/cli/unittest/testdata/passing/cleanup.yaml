apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  name: cleanup
  annotations: {tiphys.io/on-delete: drain, tiphys.io/on-delete-mode: exec, tiphys.io/on-delete-target: serve}
spec:
  entrypoint: serve
  templates:
    - {name: serve, container: {image: i, command: [serve]}}
    - {name: drain, container: {image: i, command: [drain, "{{workflow.name}}"]}}
