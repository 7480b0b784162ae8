# Each item of a loop saves a file, and the next task gets them all in one directory: /tmp/logs/0, /tmp/logs/1 and so on.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: gather-
spec:
  entrypoint: voyage
  templates:
    - name: voyage
      dag:
        tasks:
          - name: visit
            template: visit
            withItems: [Iolcus, Lemnos, Colchis]
            arguments:
              parameters: [{name: port, value: "{{item}}"}]
          - name: logbook
            template: logbook
            depends: visit
            arguments:
              artifacts: [{name: logs, from: "{{tasks.visit.outputs.artifacts.log}}"}]

    - name: visit
      inputs:
        parameters: [{name: port}]
      outputs:
        artifacts: [{name: log, path: /tmp/log}]
      container:
        image: busybox
        env: [{name: PORT, value: "{{inputs.parameters.port}}"}]
        command: [sh, -c, 'echo "called at $PORT" > /tmp/log']

    - name: logbook
      inputs:
        artifacts: [{name: logs, path: /tmp/logs}]
      script:
        image: busybox
        command: [sh]
        source: |
          cd /tmp/logs
          for index in $(ls | sort -n); do echo "$index: $(cat "$index")"; done
