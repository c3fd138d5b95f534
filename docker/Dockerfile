# From the top of the checkout: docker build -f docker/Dockerfile -t rowbank .

FROM debian:12-slim AS build
WORKDIR /src
COPY scripts/packages.txt scripts/
RUN apt-get update \
 && awk '$1 == "build" || $1 == "deb" { print $2 }' scripts/packages.txt \
  | xargs apt-get install -y --no-install-recommends
COPY . .
RUN cmake -B build -G Ninja -DROWBANK_BUILD_TESTS=OFF -DROWBANK_BUILD_BENCH=OFF \
 && cmake --build build \
 && cpack --config build/CPackConfig.cmake -B build

# A new volume takes its owner from the image's folder.
FROM debian:12-slim AS base
RUN useradd --uid 10001 --user-group --home-dir /data --shell /usr/sbin/nologin rowbank \
 && install -d -o rowbank -g rowbank /data /secrets
WORKDIR /data

# For the compose file's other services. Debian 12's etcd is past its end of life.
FROM debian:13-slim AS support
RUN useradd --uid 10001 --user-group --home-dir /data --shell /usr/sbin/nologin rowbank \
 && install -d -o rowbank -g rowbank /data /secrets
WORKDIR /data
RUN apt-get update \
 && apt-get install -y --no-install-recommends etcd-server openssl prometheus \
 && rm -rf /var/lib/apt/lists/*
COPY scripts/credentials /usr/bin/rowbank-credentials
COPY docker/prometheus.yml /etc/prometheus/prometheus.yml
USER 10001:10001

# The package's own dependencies bring in the shared libraries.
FROM base AS runtime
COPY --from=build /src/build/rowbank_*.deb /tmp/
RUN apt-get update \
 && apt-get install -y --no-install-recommends /tmp/rowbank_*.deb \
 && rm -rf /tmp/rowbank_*.deb /var/lib/apt/lists/*

FROM runtime AS demo
RUN apt-get update \
 && apt-get install -y --no-install-recommends dict-gcide \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/build/bin/rowbank-skipgram /usr/bin/
USER 10001:10001
CMD ["rowbank-skipgram", "train", "/usr/share/dictd/gcide.dict.dz"]

FROM runtime AS server
USER 10001:10001
# That is beyond loopback, so it starts only with credentials or ROWBANK_INSECURE=1.
ENV ROWBANK_LISTEN=0.0.0.0:7420 ROWBANK_DATA=/data
VOLUME /data
EXPOSE 7420
HEALTHCHECK --interval=5s --timeout=5s --start-period=5m CMD ["rowbank", "ping", "--timeout", "3s"]
CMD ["rowbank-server"]
