# A step takes something, and a cleanup gives it back when the workflow is deleted.
# `tiphys run` deletes the workflow at its end.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: on-delete-
  annotations:
    tiphys.io/on-delete: cast-off
    tiphys.io/on-delete-timeout: 10m
spec:
  entrypoint: moor
  arguments:
    parameters:
      - {name: harbour, value: Iolcus}
  templates:
    - name: moor
      container:
        image: busybox
        command: [sh, -c, 'echo "moored at $0"', "{{workflow.parameters.harbour}}"]

    # This may run more than once, and even if moor never ran.
    - name: cast-off
      container:
        image: busybox
        command: [sh, -c, 'echo "cast off from $0"', "{{workflow.parameters.harbour}}"]
