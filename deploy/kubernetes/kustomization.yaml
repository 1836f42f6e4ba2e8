apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: pagescan
resources: [coordinator.yaml, worker.yaml, network.yaml]

images:
  # Where you pushed the image.
  - { name: pagescan, newName: pagescan, newTag: 0.1.0 }

configMapGenerator:
  - name: pagescan
    literals:
      # An etcd of your own, and not the one under Kubernetes, with TLS and authentication on.
      - PAGESCAN_ETCD=https://etcd:2379
      - PAGESCAN_ETCD_CA=/secrets/etcd-ca
      - PAGESCAN_ETCD_USER=pagescan
      - PAGESCAN_ETCD_PASSWORD_FILE=/secrets/etcd-password
      - PAGESCAN_TOKEN_FILE=/secrets/tokens
      - PAGESCAN_HTTP=0.0.0.0:50061
      - PAGESCAN_LOG_FORMAT=json
      - PAGESCAN_DRAIN_TIMEOUT=120
