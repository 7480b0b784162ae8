# One deployment at a time to each environment. A newer one stops the one that runs, and starts after its exit handler.
# Submit it twice to see that, and once more with `-p env=production`, which is another group.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: deploy-
  annotations:
    tiphys.io/concurrency-group: "deploy-{{workflow.parameters.env}}"
    tiphys.io/concurrency-policy: replace
spec:
  entrypoint: deploy
  onExit: report
  arguments:
    parameters:
      - {name: env, value: staging}
  templates:
    - name: deploy
      container:
        image: busybox
        command: [sh, -c, 'echo "deploying to $0"; sleep 3', "{{workflow.parameters.env}}"]

    - name: report
      container:
        image: busybox
        command: [echo, "the deployment {{workflow.status}}"]
