apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: etl}
spec:
  entrypoint: main
  arguments: {parameters: [{name: day, value: monday}]}
  templates:
    - name: main
      dag:
        tasks:
          - {name: list, template: list}
          - {name: warm, template: work}
          - {name: shard, template: say, depends: list, withParam: "{{tasks.list.outputs.parameters.shards}}", arguments: {parameters: [{name: text, value: "{{item}}"}]}}
          - {name: alert, template: work, depends: list.Failed}
    - {name: list, container: {image: i}, outputs: {parameters: [{name: shards, valueFrom: {path: /s}}]}}
    - {name: say, inputs: {parameters: [{name: text}]}, container: {image: i, command: [echo, "{{inputs.parameters.text}}"]}}
    - {name: work, container: {image: i}}
    - {name: gate, steps: [[{name: review, template: review}]]}
    - {name: review, suspend: {}, outputs: {parameters: [{name: to, valueFrom: {supplied: {}}}]}}
    - {name: stubborn, retryStrategy: {}, container: {image: i}}
    - {name: deep, steps: [[{name: a, template: deep}, {name: b, template: deep}]]}
    - {name: locked, synchronization: {mutexes: [{name: m}]}, steps: [[{name: inner, template: inner}]]}
    - {name: inner, synchronization: {mutexes: [{name: m}]}, container: {image: i}}
    - {name: limited, synchronization: {semaphores: [{configMapKeyRef: {name: limits, key: jobs}}]}, container: {image: i}}
    - {name: sized, inputs: {parameters: [{name: size, valueFrom: {configMapKeyRef: {name: settings, key: size}}}]}, container: {image: i}}
    - {name: outer, steps: [[{name: l, template: list}]], outputs: {parameters: [{name: all, valueFrom: {expression: "'a'"}}]}}
    - {name: served, dag: {tasks: [{name: db, template: db}, {name: one, template: work}, {name: two, template: work, depends: one}]}}
    - {name: db, daemon: true, container: {image: i}}
    - {name: huge, steps: [[{name: each, template: work, when: "false", withSequence: {count: 30000}}]]}
    - {name: ports, steps: [[{name: port, template: work, withItems: [Iolcus, Lemnos, 7]}]]}
