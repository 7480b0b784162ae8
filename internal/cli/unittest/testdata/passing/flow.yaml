apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata: {name: flow}
spec:
  volumeClaimTemplates: [{metadata: {name: work}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
  templates:
    - {name: work, container: {image: i, command: [work]}}
    - name: patient
      retryStrategy: {limit: 5, retryPolicy: OnError, backoff: {duration: 24h, factor: 2}}
      container: {image: i}
    - name: picky
      retryStrategy: {limit: 5, expression: 'lastRetry.message contains "busy"'}
      container: {image: i}
    - {name: hasty, activeDeadlineSeconds: 60, container: {image: i}}
    - name: coin
      steps:
        - - {name: flip, template: work}
        - - {name: again, template: coin, when: "{{steps.flip.outputs.result}} == tails"}
    - name: hooked
      steps:
        - - name: job
            template: work
            hooks:
              exit: {template: work}
              began: {template: work, expression: 'steps.job.status == "Running"'}
    - name: queue
      steps: [[{name: each, template: limited, withSequence: {count: 6}}]]
    - name: limited
      synchronization: {semaphores: [{configMapKeyRef: {name: limits, key: jobs}}]}
      container: {image: i}
    - name: thrifty
      steps:
        - - {name: first, template: cached}
        - - {name: second, template: cached}
      outputs: {parameters: [{name: "n", valueFrom: {parameter: "{{steps.second.outputs.parameters.n}}"}}]}
    - name: cached
      memoize: {key: k, maxAge: 1h, cache: {configMap: {name: cache}}}
      container: {image: i}
      outputs: {parameters: [{name: "n", valueFrom: {path: /n}}]}
    - name: configured
      inputs:
        parameters: [{name: size, valueFrom: {configMapKeyRef: {name: settings, key: size}}}]
        artifacts: [{name: model, path: /m, plugin: {name: packages, key: model@latest, configuration: "kind: package"}}]
      container: {image: i}
      outputs:
        parameters:
          - {name: unread, valueFrom: {path: /a}}
          - {name: spare, valueFrom: {path: /b, default: none}}
          - {name: global, globalName: shared, valueFrom: {path: /c}}
    - name: timed
      steps: [[{name: pause, template: pause}], [{name: after, template: work}]]
    - {name: pause, suspend: {duration: 72h}}
    - name: harvest
      steps:
        - - {name: each, template: reap, withItems: [a, b, c], continueOn: {failed: true}, arguments: {parameters: [{name: id, value: "{{item}}"}]}}
        - - name: store
            inline: {inputs: {artifacts: [{name: all, path: /all}, {name: one, path: /one}, {name: web, path: /web, http: {url: "https://example.org/a"}}]}, container: {image: i}}
            arguments:
              artifacts:
                - {name: all, from: "{{steps.each.outputs.artifacts.crop}}"}
                - {name: one, from: "{{steps.each.outputs.artifacts.crop}}", subPath: 2/top}
      outputs: {artifacts: [{name: all, from: "{{steps.each.outputs.artifacts.crop}}"}]}
    - name: reap
      inputs: {parameters: [{name: id}]}
      container: {image: i}
      outputs: {artifacts: [{name: crop, path: /crop, s3: {key: "crops/{{inputs.parameters.id}}"}}]}
    - name: wide
      parallelism: 300
      dag:
        tasks: [{name: each, withSequence: {count: 600}, inline: {container: {image: i}}}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: limits}
data: {jobs: "2"}
