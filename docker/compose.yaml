# Three servers and the demo trainer: docker compose -f docker/compose.yaml up --build
#
# Clients connect to the addresses that the servers advertise. So that 127.0.0.1:PORT is right both
# on the host and in the containers, all services share the network of the idle service `network`,
# which publishes each port under its own number.

x-server: &server
  build: {context: .., dockerfile: docker/Dockerfile, target: server}
  command: [rowbank-server]
  network_mode: service:network
  depends_on: [network]
  restart: unless-stopped
  stop_grace_period: 2m
  healthcheck:
    test: [CMD, rowbank, ping, --timeout, 3s]
    interval: 5s
    timeout: 5s
    start_period: 5m

x-settings: &settings
  ROWBANK_DATA: /data
  ROWBANK_INSECURE: "1" # The ports are published only on the host's loopback.
  ROWBANK_MEMORY: ${MEMORY:-1GiB}
  ROWBANK_PEERS: 127.0.0.1:7420,127.0.0.1:7422,127.0.0.1:7424

services:
  network:
    image: debian:12-slim
    command: [sleep, infinity]
    user: nobody
    init: true
    restart: unless-stopped
    ports:
      - 127.0.0.1:7420:7420
      - 127.0.0.1:7422:7422
      - 127.0.0.1:7424:7424

  # ROWBANK_SERVER is for the health check.
  server1:
    <<: *server
    environment:
      <<: *settings
      ROWBANK_LISTEN: 0.0.0.0:7420
      ROWBANK_ADVERTISE: 127.0.0.1:7420
      ROWBANK_SERVER: 127.0.0.1:7420
    volumes: ["data1:/data"]

  server2:
    <<: *server
    environment:
      <<: *settings
      ROWBANK_LISTEN: 0.0.0.0:7422
      ROWBANK_ADVERTISE: 127.0.0.1:7422
      ROWBANK_SERVER: 127.0.0.1:7422
    volumes: ["data2:/data"]

  server3:
    <<: *server
    environment:
      <<: *settings
      ROWBANK_LISTEN: 0.0.0.0:7424
      ROWBANK_ADVERTISE: 127.0.0.1:7424
      ROWBANK_SERVER: 127.0.0.1:7424
    volumes: ["data3:/data"]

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
    network_mode: service:network
    depends_on:
      server1: {condition: service_healthy}
      server2: {condition: service_healthy}
      server3: {condition: service_healthy}

volumes:
  data1:
  data2:
  data3:
