# One step publishes a versioned package, the next reads it, and a directory passes to the last.
# The built-in store keeps both: `tiphys run` and `tiphys up` have it, as does manifests/overlays/store.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: packages-
spec:
  entrypoint: voyage
  volumes:
    - {name: out, emptyDir: {}}
  templates:
    - name: voyage
      steps:
        - - name: survey
            template: survey
        - - name: plot
            template: plot
        - - name: sail
            template: sail
            arguments:
              artifacts: [{name: route, from: "{{steps.plot.outputs.artifacts.route}}"}]

    # A version never changes: publishing the same bytes again succeeds, and other bytes are refused.
    - name: survey
      container:
        image: busybox
        command: [sh, -c, 'printf "%s\n" Iolcus Lemnos Colchis > /mnt/out/chart']
        volumeMounts: [{name: out, mountPath: /mnt/out}]
      outputs:
        artifacts:
          - name: chart
            path: /mnt/out/chart
            archive: {none: {}}
            plugin: {name: packages, key: chart@1.0.0, configuration: "kind: package"}

    # An artifact with no location goes to the default repository.
    - name: plot
      inputs:
        artifacts:
          - name: chart
            path: /mnt/in/chart
            plugin: {name: packages, key: chart@latest, configuration: "kind: package"}
      container:
        image: busybox
        command: [sh, -ec]
        args:
          - |
            mkdir /mnt/out/route
            head -n 1 /mnt/in/chart > /mnt/out/route/from
            tail -n 1 /mnt/in/chart > /mnt/out/route/to
        volumeMounts: [{name: out, mountPath: /mnt/out}]
      outputs:
        artifacts: [{name: route, path: /mnt/out/route}]

    - name: sail
      inputs:
        artifacts: [{name: route, path: /mnt/in/route}]
      container:
        image: busybox
        command: [sh, -c, 'echo "from $(cat /mnt/in/route/from) to $(cat /mnt/in/route/to)"']
