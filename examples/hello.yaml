# One step and one parameter: tiphys run -p who=Argonauts examples/hello.yaml
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: hello-
spec:
  entrypoint: greet
  arguments:
    parameters:
      - {name: who, value: world}
  templates:
    - name: greet
      container:
        image: busybox
        command: [echo]
        args: ["Hello, {{workflow.parameters.who}}!"]
