apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata: {name: kinds}
spec:
  templates:
    - name: all
      steps:
        - - {name: db, template: db}
        - - {name: get, template: get, arguments: {parameters: [{name: host, value: "{{steps.db.ip}}"}]}}
          - {name: make, template: make}
          - {name: files, template: files}
          - {name: chat, template: chat}
          - {name: set, template: set}
        - - name: last
            template: say
            arguments:
              parameters:
                - name: text
                  value: >-
                    {{steps.get.outputs.result}} {{steps.make.outputs.parameters.uid}} {{steps.files.outputs.result}}
                    {{steps.chat.outputs.parameters.thread}} {{steps.set.outputs.parameters.sum}}
    - {name: db, daemon: true, container: {image: postgres}}
    - name: get
      inputs: {parameters: [{name: host}]}
      http: {url: "http://{{inputs.parameters.host}}/v1", method: POST, body: '{"a": 1, "run": "{{workflow.name}}"}'}
    - name: own-pod
      nodeSelector: {pool: edge}
      steps: [[{name: get, template: get, arguments: {parameters: [{name: host, value: h}]}}]]
      outputs: {parameters: [{name: body, valueFrom: {parameter: "{{steps.get.outputs.result}}"}}]}
    - name: make
      resource: {action: create, manifest: "{apiVersion: v1, kind: ConfigMap, metadata: {name: '{{workflow.name}}'}}"}
      outputs: {parameters: [{name: uid, valueFrom: {jsonPath: "{.metadata.uid}"}}]}
    - name: files
      data:
        source: {artifactPaths: {name: all, s3: {endpoint: s3.example, bucket: b, key: k}}}
        transformation: [{expression: data}]
    - name: chat
      plugin: {chat: {text: hi}}
      outputs: {parameters: [{name: thread, valueFrom: {supplied: {}}}]}
    - name: set
      containerSet:
        containers:
          - {name: a, image: i, command: [a]}
          - {name: b, image: i, command: [b]}
          - {name: main, image: i, command: [c, 10], dependencies: [a, b]}
      outputs: {parameters: [{name: sum, valueFrom: {path: /sum}}]}
    - name: say
      inputs: {parameters: [{name: text}]}
      sidecars: [{name: proxy, image: proxy}]
      script: {image: "node:22", command: [node], source: "console.log('$$ {{inputs.parameters.text}}')"}
    - name: short-script
      script: {image: i, command: [bash, -e], source: "echo $$ $HOME"}
