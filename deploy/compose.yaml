# One host, with a worker for each of two data folders. In this folder:
#   ./secrets private etcd node
#   GROUP=$(id -g) DISK1=/mnt/nvme1/lake DISK2=/mnt/nvme2/lake docker compose up --build
# Clients use private/client-token. The status page is at http://localhost:50061, with it as the password.
# Take out `gpus` on a host without one.
name: pagescan

x-node: &node
  image: pagescan
  restart: unless-stopped
  read_only: true
  stop_grace_period: 70s
  group_add: ["${GROUP:?the group of the files in private/}"]
  secrets: [{ source: node-token, target: tokens }, ca, node-cert, node-key]
  depends_on:
    etcd: { condition: service_healthy }
  environment:
    PAGESCAN_ETCD: https://etcd:2379
    PAGESCAN_ETCD_CA: /run/secrets/ca
    PAGESCAN_ETCD_CERT: /run/secrets/node-cert
    PAGESCAN_ETCD_KEY: /run/secrets/node-key
    PAGESCAN_LISTEN: 0.0.0.0:50051
    PAGESCAN_HTTP: 0.0.0.0:50061
    PAGESCAN_TOKEN_FILE: /run/secrets/tokens
  healthcheck:
    test: [CMD, curl, --fail, --silent, "http://127.0.0.1:50061/readyz"]
    interval: 5s
    start_period: 5m

x-data: &data { type: bind, target: /data, read_only: true, bind: { create_host_path: false } }

services:
  etcd:
    build:
      dockerfile_inline: |
        FROM debian:trixie-slim
        RUN apt-get update && apt-get install --yes --no-install-recommends etcd-server etcd-client
    command:
      - etcd
      - --data-dir=/var/lib/etcd
      - --listen-client-urls=https://0.0.0.0:2379
      - --advertise-client-urls=https://etcd:2379
      # Every user of the host can reach a container's ports.
      - --client-cert-auth
      - --trusted-ca-file=/run/secrets/ca
      - --cert-file=/run/secrets/etcd-cert
      - --key-file=/run/secrets/etcd-key
      - --auto-compaction-retention=1h
    restart: unless-stopped
    volumes: [etcd:/var/lib/etcd]
    group_add: ["${GROUP}"]
    secrets: [ca, etcd-cert, etcd-key]
    environment:
      ETCDCTL_ENDPOINTS: https://etcd:2379
      ETCDCTL_CACERT: /run/secrets/ca
      ETCDCTL_CERT: /run/secrets/etcd-cert
      ETCDCTL_KEY: /run/secrets/etcd-key
    healthcheck:
      test: [CMD, etcdctl, endpoint, health]
      interval: 2s
      retries: 15

  coordinator:
    <<: *node
    build: { context: .., dockerfile: deploy/Dockerfile }
    command: [coordinator]
    secrets: [tokens, ca, node-cert, node-key]
    volumes: ["spill:/var/tmp"]
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:50061:50061"]

  worker1:
    <<: *node
    pull_policy: never
    command: [worker, --data-dir=/data, --index-dir=/indexes, --node-id=disk1, --advertise=worker1:50051]
    volumes: [{ <<: *data, source: "${DISK1:?a data folder}" }, "indexes1:/indexes", "spill1:/var/tmp"]
    gpus: all

  worker2:
    <<: *node
    pull_policy: never
    command: [worker, --data-dir=/data, --index-dir=/indexes, --node-id=disk2, --advertise=worker2:50051]
    volumes: [{ <<: *data, source: "${DISK2:?a data folder}" }, "indexes2:/indexes", "spill2:/var/tmp"]
    gpus: all

secrets:
  node-token: { file: private/node-token }
  tokens: { file: private/coordinator-tokens }
  ca: { file: private/ca.pem }
  node-cert: { file: private/node.pem }
  node-key: { file: private/node.key }
  etcd-cert: { file: private/etcd.pem }
  etcd-key: { file: private/etcd.key }

volumes:
  etcd:
  indexes1:
  indexes2:
  # For queries that exceed memory, since the rest of a container is read-only.
  spill:
  spill1:
  spill2:
