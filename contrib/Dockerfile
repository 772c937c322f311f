# docker build -f contrib/Dockerfile -t sentinel .
# docker run --network host -v "$PWD/sentinel.conf:/sentinel.conf:ro" -v sentinel:/state sentinel
#
# Behind port mapping, set announce-ip and announce-port. With a password, give the health check
# SENTINEL_PASSWORD; with another port, change it below.

FROM debian:12-slim AS build
RUN apt-get update && apt-get install -y --no-install-recommends gcc make musl-tools
WORKDIR /build
COPY Makefile *.c *.h ./
RUN make static && mkdir -p /image/state && cp sentinel-static /image/sentinel

FROM scratch
COPY --from=build /image/sentinel /sentinel
COPY --from=build --chown=65534:65534 /image/state /state
USER 65534:65534
VOLUME /state
EXPOSE 26379
# PING, not "status": a restart cannot mend a lost majority or a dead replica.
HEALTHCHECK --interval=10s --timeout=5s CMD ["/sentinel", "call", "127.0.0.1:26379", "PING"]
ENTRYPOINT ["/sentinel"]
CMD ["/sentinel.conf", "--daemonize", "no", "--sentinel", "state-config-file", "/state/state"]
