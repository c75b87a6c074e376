# heron for AMD GPUs, with its own ROCm runtime. Build it from the root of the checkout; see docs/deployment.md.
#   runtime   the server. It takes crane-serve's arguments, so that crane-serve's compose file works.
#   bench     gdn_bench and topk_bench

FROM docker.io/library/debian:12-slim AS tools
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
WORKDIR /src
COPY scripts/setup.sh scripts/
RUN GPU_TARGETS=all scripts/setup.sh bundle

# A stage of its own, so that a change to heron does not download ROCm again. Empty arguments leave the script's pin.
FROM tools AS rocm
ARG ROCM_VERSION=""
ARG ROCM_URL=""
ARG ROCM_SHA256=""
COPY packaging/common.sh packaging/fetch_rocm.sh packaging/copy_rocm.sh packaging/
RUN whole=$(packaging/fetch_rocm.sh /download) && packaging/copy_rocm.sh "$whole" /rocm && rm -rf /download

FROM tools AS build
ARG GPU_TARGETS=all
COPY --from=rocm /rocm /rocm
COPY . .
RUN make bundle ROCM=/rocm && mkdir /heron && tar -xf build-bundle/heron-*.tar.gz -C /heron --strip-components=1

FROM docker.io/library/debian:12-slim AS base
COPY docker/prepare_image.sh /tmp/
RUN /tmp/prepare_image.sh
COPY --from=build /heron /opt/heron
ENV PATH=/opt/heron/bin:/opt/heron/libexec/heron:$PATH
USER 10001:10001

FROM base AS bench
CMD ["/bin/sh", "-c", "gdn_bench && topk_bench"]

FROM base AS runtime
EXPOSE 8080
HEALTHCHECK --interval=30s --timeout=10s --start-period=10m \
    CMD ["curl", "--fail", "--silent", "--noproxy", "*", "http://localhost:8080/health"]
ENTRYPOINT ["crane-serve"]
