# heron for the CPU, or with GPU_TARGETS=ptx for NVIDIA GPUs too, whose driver the container engine brings in.
# Build it from the root of the checkout; see docs/deployment.md.
#   runtime   the heron program
#   bundle    only the tarball, for --output

FROM docker.io/library/debian:12-slim AS build
ARG GPU_TARGETS=none
WORKDIR /src
COPY scripts/setup.sh scripts/
RUN scripts/setup.sh bundle
COPY . .
RUN make bundle && mkdir /heron && tar -xf build-bundle/heron-*.tar.gz -C /heron --strip-components=1

FROM scratch AS bundle
COPY --from=build /src/build-bundle/heron-*.tar.gz /

FROM docker.io/library/debian:12-slim AS runtime
COPY docker/prepare_image.sh /tmp/
RUN /tmp/prepare_image.sh
COPY --from=build /heron /opt/heron
ENV PATH=/opt/heron/bin:/opt/heron/libexec/heron:$PATH
USER 10001:10001
EXPOSE 8080
HEALTHCHECK --interval=30s --timeout=10s --start-period=10m \
    CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://localhost:8080/health"]
ENTRYPOINT ["heron"]
