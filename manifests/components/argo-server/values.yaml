# Values for Argo's Helm chart, argo-workflows, that let its server download artifacts and archived logs from the built-in store.
# Helm replaces a list as a whole, so merge these into any that you set yourself.
server:
  volumeMounts:
    - {name: tiphys-store-socket, mountPath: /tmp/artifact-plugins/packages}
  extraContainers:
    - name: tiphys-store
      image: tiphys-agent:dev
      command: [/tiphys-agent, serve-store]
      args: ["--store-namespace=$(STORE_NAMESPACE)"]
      env:
        # Give this a value if the controller is in another namespace than the server.
        - name: STORE_NAMESPACE
          valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
      resources:
        requests: {cpu: 10m, memory: 32Mi}
        limits: {memory: 256Mi}
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        - {name: tiphys-store-socket, mountPath: /tmp/artifact-plugins/packages}
        - {name: tiphys-store-token, mountPath: /var/run/tiphys-access, readOnly: true}
  volumes:
    - name: tiphys-store-socket
      emptyDir: {}
    - name: tiphys-store-token
      projected:
        sources:
          - serviceAccountToken: {audience: tiphys-store-reader, expirationSeconds: 600, path: store-token}
