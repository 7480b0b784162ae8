apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: caller}
spec:
  entrypoint: main
  templates: [{name: main, steps: [[{name: a, templateRef: {name: shared, template: t}}]]}]
