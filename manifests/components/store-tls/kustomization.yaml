# Gives the built-in store your certificate in place of its own. The Secret tiphys-store-tls holds
# tls.crt and tls.key for the name tiphys-store.tiphys.svc, and ca.crt unless a public CA signed them.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target:
      kind: Deployment
      name: tiphys-controller
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --store-tls-dir=/etc/tiphys/store-tls
  - target:
      kind: Deployment
      name: tiphys-controller
    patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: tiphys-controller
      spec:
        template:
          spec:
            containers:
              - name: controller
                volumeMounts:
                  - name: store-tls
                    mountPath: /etc/tiphys/store-tls
                    readOnly: true
            volumes:
              - name: store-tls
                secret:
                  secretName: tiphys-store-tls
