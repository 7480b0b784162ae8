apiVersion: apps/v1
kind: Deployment
metadata:
  name: tiphys-controller
  labels:
    app.kubernetes.io/name: tiphys-controller
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: tiphys-controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tiphys-controller
    spec:
      serviceAccountName: tiphys-controller
      nodeSelector:
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: controller
          image: tiphys-controller:dev
          imagePullPolicy: IfNotPresent
          args:
            - --executor-image=tiphys-exec:dev
            - --agent-image=tiphys-agent:dev
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: ARGO_SERVICE_ACCOUNT
              valueFrom:
                fieldRef:
                  fieldPath: spec.serviceAccountName
          ports:
            - name: health
              containerPort: 6060
            - name: metrics
              containerPort: 9090
          livenessProbe:
            httpGet:
              path: /healthz
              port: health
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet:
              path: /readyz
              port: health
            periodSeconds: 5
            timeoutSeconds: 5
          # No memory limit: use grows with the number of live workflows and pods.
          resources:
            requests:
              cpu: 100m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
