# A diamond of four steps that pass values through their standard output. It writes no file.
#
#          ┌─ rowers ──┐
#   oars ──┤           ├── report
#          └─ strokes ─┘
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: voyage-
spec:
  entrypoint: voyage
  arguments:
    parameters:
      - {name: benches, value: "25"}
  templates:
    - name: voyage
      dag:
        tasks:
          - name: oars
            template: multiply
            arguments:
              parameters:
                - {name: a, value: "{{workflow.parameters.benches}}"}
                - {name: b, value: "2"}
          - name: rowers
            depends: oars
            template: multiply
            arguments:
              parameters:
                - {name: a, value: "{{tasks.oars.outputs.result}}"}
                - {name: b, value: "3"}
          - name: strokes
            depends: oars
            template: multiply
            arguments:
              parameters:
                - {name: a, value: "{{tasks.oars.outputs.result}}"}
                - {name: b, value: "20"}
          - name: report
            depends: rowers && strokes
            template: say
            arguments:
              parameters:
                - name: text
                  value: >-
                    {{tasks.rowers.outputs.result}} rowers in three watches
                    pull {{tasks.strokes.outputs.result}} strokes a minute

    - name: multiply
      inputs:
        parameters: [{name: a}, {name: b}]
      container:
        image: busybox
        command: [expr, "{{inputs.parameters.a}}", "*", "{{inputs.parameters.b}}"]

    - name: say
      inputs:
        parameters: [{name: text}]
      container:
        image: busybox
        command: [echo, "{{inputs.parameters.text}}"]
