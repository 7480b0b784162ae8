# A step that is never killed halfway. Press Ctrl-C during `tiphys run` to see it shut down:
# first the shutdown command, then SIGTERM, and then as long as it needs.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: shutdown-
spec:
  entrypoint: row
  templates:
    - name: row
      metadata:
        annotations:
          tiphys.io/shutdown: wait
          tiphys.io/shutdown-command: '["echo", "easy, all"]'
      container:
        image: busybox
        command: [sh, -c]
        args:
          - |
            trap 'echo "shipping the oars"; sleep 2; echo "oars stowed"; exit 0' TERM
            echo "rowing"
            for stroke in $(seq 30); do sleep 1; done
            echo "ashore"
