# Three servers with two copies of each shard, etcd, Prometheus and the demo trainer, all with TLS:
#
#   docker compose -f docker/compose.yaml up --build
#
# Clients connect to the addresses that the servers advertise. So that 127.0.0.1:PORT is right both
# on the host and in the containers, all services share the network of the idle service `network`,
# which publishes each port under its own number.

x-support: &support
  build: {context: .., dockerfile: docker/Dockerfile, target: support}
  network_mode: service:network
  depends_on:
    credentials: {condition: service_completed_successfully}
  restart: unless-stopped

x-server: &server
  <<: *support
  build: {context: .., dockerfile: docker/Dockerfile, target: server}
  command: [rowbank-server]
  stop_grace_period: 2m
  healthcheck:
    test: [CMD, rowbank, ping, --timeout, 3s]
    interval: 5s
    timeout: 5s
    start_period: 5m

x-settings: &settings
  ROWBANK_DATA: /data
  ROWBANK_MEMORY: ${MEMORY:-1GiB}
  ROWBANK_REPLICAS: "2"
  ROWBANK_ETCD: 127.0.0.1:2379
  ROWBANK_ETCD_CA: /secrets/etcd/ca.pem
  ROWBANK_ETCD_CERT: /secrets/etcd/client.pem
  ROWBANK_ETCD_KEY: /secrets/etcd/client.key
  ROWBANK_TLS_CA: /secrets/ca.pem
  ROWBANK_TLS_CERT: /secrets/server.pem
  ROWBANK_TLS_KEY: /secrets/server.key
  ROWBANK_TOKENS: /secrets/tokens
  # With ROWBANK_SERVER, for the health check and for `docker compose exec server1 rowbank ...`.
  ROWBANK_TOKEN_FILE: /secrets/admin.token

services:
  network:
    image: debian:12-slim
    command: [sleep, infinity]
    user: nobody
    init: true
    restart: unless-stopped
    ports:
      - 127.0.0.1:7420-7425:7420-7425
      - 127.0.0.1:9090:9090

  # etcd has an authority of its own, so that a trainer's certificate does not open it.
  credentials:
    build: {context: .., dockerfile: docker/Dockerfile, target: support}
    command:
      - sh
      - -c
      - >-
        rowbank-credentials /secrets && rowbank-credentials /secrets/etcd &&
        sh /monitoring/prometheus-web-config /secrets
    network_mode: none
    volumes: ["secrets:/secrets", "./monitoring:/monitoring:ro"]

  etcd:
    <<: *support
    command:
      - etcd
      - --data-dir=/data/etcd
      - --listen-client-urls=https://127.0.0.1:2379
      - --advertise-client-urls=https://127.0.0.1:2379
      - --listen-peer-urls=unix://peers:0
      - --cert-file=/secrets/etcd/server.pem
      - --key-file=/secrets/etcd/server.key
      - --trusted-ca-file=/secrets/etcd/ca.pem
      - --client-cert-auth
      - --auto-compaction-retention=1h
    volumes: ["etcd:/data", "secrets:/secrets:ro"]

  server1:
    <<: *server
    environment:
      <<: *settings
      ROWBANK_LISTEN: 0.0.0.0:7420
      ROWBANK_HTTP: 0.0.0.0:7421
      ROWBANK_ADVERTISE: 127.0.0.1:7420
      ROWBANK_SERVER: 127.0.0.1:7420
    volumes: ["data1:/data", "secrets:/secrets:ro"]

  server2:
    <<: *server
    environment:
      <<: *settings
      ROWBANK_LISTEN: 0.0.0.0:7422
      ROWBANK_HTTP: 0.0.0.0:7423
      ROWBANK_ADVERTISE: 127.0.0.1:7422
      ROWBANK_SERVER: 127.0.0.1:7422
    volumes: ["data2:/data", "secrets:/secrets:ro"]

  server3:
    <<: *server
    environment:
      <<: *settings
      ROWBANK_LISTEN: 0.0.0.0:7424
      ROWBANK_HTTP: 0.0.0.0:7425
      ROWBANK_ADVERTISE: 127.0.0.1:7424
      ROWBANK_SERVER: 127.0.0.1:7424
    volumes: ["data3:/data", "secrets:/secrets:ro"]

  prometheus:
    <<: *support
    command:
      - prometheus
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/data
      - --web.config.file=/secrets/prometheus-web.yml
    volumes: ["prometheus:/data", "secrets:/secrets:ro", "./monitoring:/monitoring:ro"]

  trainer:
    build: {context: .., dockerfile: docker/Dockerfile, target: demo}
    command:
      - rowbank-skipgram
      - train
      - /usr/share/dictd/gcide.dict.dz
      - --time-limit
      - ${TRAIN_TIME:-100s}
    environment:
      ROWBANK_SERVER: 127.0.0.1:7420
      ROWBANK_TLS_CA: /secrets/ca.pem
      ROWBANK_TOKEN_FILE: /secrets/admin.token
    network_mode: service:network
    volumes: ["secrets:/secrets:ro"]
    depends_on:
      server1: {condition: service_healthy}
      server2: {condition: service_healthy}
      server3: {condition: service_healthy}

volumes:
  data1:
  data2:
  data3:
  etcd:
  prometheus:
  secrets:
