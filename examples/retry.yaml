# A step that fails once and is retried, then an exit handler that runs whatever the outcome.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: retry-
spec:
  entrypoint: strait
  onExit: signal
  templates:
    - name: strait
      retryStrategy:
        limit: 3
        backoff: {duration: 1s}
      script:
        image: busybox
        command: [sh]
        source: |
          if [ {{retries}} -eq 0 ]; then
            echo "the rocks clash" >&2
            exit 1
          fi
          echo "through on attempt $(({{retries}} + 1))"

    - name: signal
      container:
        image: busybox
        command: [echo, "the passage {{workflow.status}}"]
