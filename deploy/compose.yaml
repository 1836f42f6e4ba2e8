# One host, with a worker for each of two data folders. In this folder:
#   openssl rand -hex 32 > node-token
#   { cat node-token; openssl rand -hex 32; } > tokens    # the second line is for clients
#   DISK1=/mnt/nvme1/lake DISK2=/mnt/nvme2/lake docker compose up --build
# The status page is at http://localhost:50061, with a token as the password.
# Take out `gpus` on a host without one.
name: pagescan

x-node: &node
  image: pagescan
  restart: unless-stopped
  read_only: true
  stop_grace_period: 70s
  secrets: [{ source: node-token, target: tokens }]
  depends_on:
    etcd: { condition: service_healthy }
  environment:
    PAGESCAN_ETCD: http://etcd:2379
    PAGESCAN_LISTEN: 0.0.0.0:50051
    PAGESCAN_HTTP: 0.0.0.0:50061
    PAGESCAN_LOG: info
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
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      - --auto-compaction-retention=1h
    restart: unless-stopped
    volumes: [etcd:/var/lib/etcd]
    healthcheck:
      test: [CMD, etcdctl, endpoint, health]
      interval: 2s
      retries: 15

  coordinator:
    <<: *node
    build: { context: .., dockerfile: deploy/Dockerfile }
    command: [coordinator]
    secrets: [tokens]
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:50061:50061"]

  worker1:
    <<: *node
    pull_policy: never
    command: [worker, --data-dir=/data, --index-dir=/indexes, --node-id=disk1, --advertise=worker1:50051]
    volumes: [{ <<: *data, source: "${DISK1:?a data folder}" }, "indexes1:/indexes"]
    gpus: all

  worker2:
    <<: *node
    pull_policy: never
    command: [worker, --data-dir=/data, --index-dir=/indexes, --node-id=disk2, --advertise=worker2:50051]
    volumes: [{ <<: *data, source: "${DISK2:?a data folder}" }, "indexes2:/indexes"]
    gpus: all

secrets:
  node-token: { file: node-token }
  tokens: { file: tokens }

volumes:
  etcd:
  indexes1:
  indexes2:
