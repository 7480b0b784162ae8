# What record.py submits, in this order. A pod runs until the file /tmp/go appears in it.
apiVersion: v1
kind: ConfigMap
metadata: {name: sizes}
data: {slots: "1"}
---
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: outputs}
spec:
  entrypoint: main
  templates:
    - name: main
      steps:
        - - {name: plain, template: plain}
          - {name: small, template: small}
          - {name: large, template: large}
          - {name: artifact, template: artifact}
        - - name: join
            template: join
            arguments:
              parameters:
                - name: text
                  value: "{{steps.small.outputs.result}} {{steps.small.outputs.parameters.word}} {{steps.large.outputs.parameters.noise}}"
    - name: plain
      container: {image: busybox, command: [sh, -c, 'until [ -e /tmp/go ]; do sleep 1; done']}
    - name: small
      script:
        image: busybox
        command: [sh]
        source: until [ -e /tmp/go ]; do sleep 1; done; echo fleece > /tmp/word; echo golden
      outputs: {parameters: [{name: word, valueFrom: {path: /tmp/word}}]}
    - name: large
      container:
        image: busybox
        command: [sh, -c, 'until [ -e /tmp/go ]; do sleep 1; done; echo chatter; head -c 2400 /dev/urandom | base64 | tr -d "\n" > /tmp/noise']
      outputs: {parameters: [{name: noise, valueFrom: {path: /tmp/noise}}]}
    - name: artifact
      container: {image: busybox, command: [sh, -c, 'until [ -e /tmp/go ]; do sleep 1; done; echo Colchis > /tmp/chart']}
      outputs: {artifacts: [{name: chart, path: /tmp/chart}]}
    - name: join
      inputs: {parameters: [{name: text}]}
      container: {image: busybox, command: [echo, "{{inputs.parameters.text}}"]}
---
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: holder}
spec:
  entrypoint: main
  synchronization: {mutexes: [{name: oar}]}
  templates:
    - name: main
      synchronization: {semaphores: [{configMapKeyRef: {name: sizes, key: slots}}]}
      container: {image: busybox, command: [sh, -c, 'until [ -e /tmp/go ]; do sleep 1; done']}
---
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: mutex-waiter}
spec:
  entrypoint: main
  synchronization: {mutexes: [{name: oar}]}
  templates:
    - {name: main, container: {image: busybox, command: ["true"]}}
---
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: semaphore-waiter}
spec:
  entrypoint: main
  templates:
    - name: main
      synchronization: {semaphores: [{configMapKeyRef: {name: sizes, key: slots}}]}
      container: {image: busybox, command: ["true"]}
---
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: suspended}
spec:
  entrypoint: main
  templates:
    - name: main
      steps: [[{name: before, template: before}], [{name: after, template: after}]]
    - {name: before, container: {image: busybox, command: [sh, -c, 'until [ -e /tmp/go ]; do sleep 1; done']}}
    - {name: after, container: {image: busybox, command: ["true"]}}
---
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: draining}
spec:
  entrypoint: main
  templates:
    - name: main
      metadata:
        annotations: {tiphys.io/shutdown: wait, tiphys.io/shutdown-command: '["echo", "handing over"]'}
      container:
        image: busybox
        command: [sh, -c, 'trap : TERM; echo ready; until [ -e /tmp/go ]; do sleep 1; done; echo saved > /tmp/state']
      outputs: {parameters: [{name: state, valueFrom: {path: /tmp/state}}]}
