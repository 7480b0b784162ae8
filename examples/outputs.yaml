# A step writes an output parameter to a file, and `when` chooses the next step by its value.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: outputs-
spec:
  entrypoint: depart
  arguments:
    parameters:
      - {name: knots, value: "12"}
  volumes:
    - {name: out, emptyDir: {}}
  templates:
    - name: depart
      steps:
        - - name: forecast
            template: forecast
        - - name: sail
            template: say
            when: "{{steps.forecast.outputs.parameters.wind}} == fair"
            arguments:
              parameters: [{name: text, value: hoist the sail}]
          - name: row
            template: say
            when: "{{steps.forecast.outputs.parameters.wind}} == calm"
            arguments:
              parameters: [{name: text, value: out oars}]

    - name: forecast
      container:
        image: busybox
        command: [sh, -c]
        args: ['if [ "$KNOTS" -ge 5 ]; then echo fair; else echo calm; fi > /mnt/out/wind']
        env: [{name: KNOTS, value: "{{workflow.parameters.knots}}"}]
        volumeMounts: [{name: out, mountPath: /mnt/out}]
      outputs:
        parameters:
          - name: wind
            valueFrom: {path: /mnt/out/wind}

    - name: say
      inputs:
        parameters: [{name: text}]
      container:
        image: busybox
        command: [echo, "{{inputs.parameters.text}}"]
