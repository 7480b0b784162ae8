# What record.sh submits.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: voyage}
spec:
  entrypoint: main
  templates:
    - name: main
      steps:
        - - {name: plot, template: plot}
        - - {name: wait, template: wait}
        - - name: sail
            template: sail
            arguments:
              parameters: [{name: ship, value: "{{steps.plot.outputs.parameters.ship}}"}]
              artifacts: [{name: route, from: "{{steps.plot.outputs.artifacts.route}}"}]
    - name: plot
      container: {image: busybox, command: [sh, -c, 'echo plotting; echo Argo > /tmp/ship; echo Lemnos > /tmp/route']}
      outputs:
        parameters: [{name: ship, valueFrom: {path: /tmp/ship}}]
        artifacts: [{name: route, path: /tmp/route}]
    - {name: wait, suspend: {}}
    - name: sail
      inputs:
        parameters: [{name: ship}]
        artifacts:
          - {name: route, path: /mnt/route}
          - {name: chart, path: /mnt/chart, plugin: {name: packages, key: chart@latest, configuration: "kind: package"}}
      container: {image: busybox, command: [sh, -c, 'echo "{{inputs.parameters.ship}} by $(cat /mnt/route) to $(cat /mnt/chart)"']}
---
# Its first attempt is running when the cluster stops.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: interrupted}
spec:
  entrypoint: main
  templates:
    - name: main
      retryStrategy: {limit: 1, retryPolicy: Always}
      container: {image: busybox, command: [sh, -c, '[ {{retries}} = 1 ] || exec sleep 600']}
