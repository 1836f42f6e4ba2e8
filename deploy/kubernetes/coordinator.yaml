apiVersion: apps/v1
kind: Deployment
metadata:
  name: coordinator
spec:
  replicas: 2
  selector:
    matchLabels: { app: pagescan, role: coordinator }
  template:
    metadata:
      labels: { app: pagescan, role: coordinator }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 130
      securityContext: { fsGroup: 65532 }
      containers:
        - name: coordinator
          image: pagescan
          args: [coordinator, --listen=0.0.0.0:50051, --engine-memory=8GiB]
          envFrom: [configMapRef: { name: pagescan }]
          ports: [{ name: flight, containerPort: 50051 }, { name: http, containerPort: 50061 }]
          # With --tls-cert, add `scheme: HTTPS` to both.
          readinessProbe: { httpGet: { port: http, path: /readyz }, periodSeconds: 2 }
          livenessProbe: { httpGet: { port: http, path: /healthz }, initialDelaySeconds: 10, timeoutSeconds: 5 }
          resources:
            requests: { cpu: 4, memory: 16Gi }
            limits: { memory: 16Gi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts: [{ name: secrets, mountPath: /secrets, readOnly: true }, { name: spill, mountPath: /var/tmp }]
      volumes: [{ name: secrets, secret: { secretName: pagescan, defaultMode: 0440 } }, { name: spill, emptyDir: {} }]
---
apiVersion: v1
kind: Service
metadata:
  name: pagescan
spec:
  selector: { app: pagescan, role: coordinator }
  # A coordinator lists and cancels only its own queries.
  sessionAffinity: ClientIP
  ports: [{ name: flight, port: 50051, targetPort: flight }, { name: http, port: 50061, targetPort: http }]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: coordinator
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: pagescan, role: coordinator }
