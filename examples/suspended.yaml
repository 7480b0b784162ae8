# A workflow that starts paused, and says why. `tiphys run` asks whether to resume it, unless you pass --resume.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: suspended-
  annotations:
    tiphys.io/suspended: waiting for the tide
spec:
  entrypoint: launch
  templates:
    - name: launch
      container:
        image: busybox
        command: [echo, "the ship is afloat"]
