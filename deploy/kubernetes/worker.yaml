apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: worker
spec:
  selector:
    matchLabels: { app: pagescan, role: worker }
  # One at a time, so that every file with two copies keeps a replica.
  updateStrategy:
    rollingUpdate: { maxUnavailable: 1 }
  minReadySeconds: 10
  template:
    metadata:
      labels: { app: pagescan, role: worker }
    spec:
      nodeSelector: { pagescan/data: "true" }
      tolerations: [{ key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }]
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Longer than PAGESCAN_DRAIN_TIMEOUT.
      terminationGracePeriodSeconds: 130
      securityContext: { fsGroup: 65532 }
      containers:
        - name: worker
          image: pagescan
          args:
            - worker
            - --listen=0.0.0.0:50052
            - --advertise=$(POD_IP):50052
            # The disk belongs to the node, and outlives the pod.
            - --node-id=$(NODE_NAME)
            - --data-dir=/data
            - --index-dir=/indexes
            - --device=gpu
            - --engine-memory=32GiB
          envFrom: [configMapRef: { name: pagescan }]
          env:
            - { name: POD_IP, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
            - { name: NODE_NAME, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
          ports: [{ name: flight, containerPort: 50052 }, { name: http, containerPort: 50061 }]
          # With --tls-cert, add `scheme: HTTPS` to both.
          readinessProbe: { httpGet: { port: http, path: /readyz }, periodSeconds: 2 }
          livenessProbe: { httpGet: { port: http, path: /healthz }, initialDelaySeconds: 10, timeoutSeconds: 5 }
          resources:
            requests: { cpu: 12, memory: 64Gi }
            limits: { nvidia.com/gpu: 1 }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data, readOnly: true }
            - { name: indexes, mountPath: /indexes }
            - { name: spill, mountPath: /var/tmp }
            - { name: secrets, mountPath: /secrets, readOnly: true }
      volumes:
        # A folder within the drive, so that the pod does not start while the drive is not mounted.
        - { name: data, hostPath: { path: /mnt/nvme/pagescan, type: Directory } }
        # CREATE INDEX needs it to belong to user 65532.
        - { name: indexes, hostPath: { path: /mnt/nvme/pagescan-indexes, type: DirectoryOrCreate } }
        - { name: spill, emptyDir: {} }
        - name: secrets
          secret:
            secretName: pagescan
            defaultMode: 0440
            items:
              - { key: node-token, path: tokens }
              - { key: etcd-ca, path: etcd-ca }
              - { key: etcd-password, path: etcd-password }
