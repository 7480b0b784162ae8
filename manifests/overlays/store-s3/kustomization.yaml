# The controller as two replicas that host the built-in store in a bucket. The Secret
# tiphys-store-s3 holds ARGO_PACKAGES_S3, the bucket's URL, and unless the controller has a
# workload identity, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
components:
  - ../../components/store-api
patches:
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: tiphys-controller
        namespace: tiphys
      spec:
        replicas: 2
        template:
          spec:
            containers:
              - name: controller
                envFrom:
                  - secretRef:
                      name: tiphys-store-s3
