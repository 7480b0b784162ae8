# One step lists the work, a loop does it in parallel, and the last step gets every result.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: loop-
spec:
  entrypoint: survey
  templates:
    - name: survey
      steps:
        - - name: list
            template: ports
        - - name: visit
            template: shout
            withParam: "{{steps.list.outputs.result}}"
            arguments:
              parameters: [{name: text, value: "{{item}}"}]
        - - name: logbook
            template: say
            arguments:
              parameters: [{name: text, value: "visited {{steps.visit.outputs.result}}"}]

    - name: ports
      container:
        image: busybox
        command: [echo, '["Iolcus", "Lemnos", "Colchis"]']

    - name: shout
      inputs:
        parameters: [{name: text}]
      script:
        image: busybox
        command: [sh]
        # In a variable, a value stays text whatever characters it holds.
        env: [{name: TEXT, value: "{{inputs.parameters.text}}"}]
        source: |
          # The results of a loop are gathered into a JSON list, so each must be JSON.
          printf '"%s"' "$TEXT" | tr a-z A-Z

    - name: say
      inputs:
        parameters: [{name: text}]
      container:
        image: busybox
        command: [echo, "{{inputs.parameters.text}}"]
