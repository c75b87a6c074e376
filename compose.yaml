# A service for each backend, chosen by profile: cpu, rocm, cuda or rocm-bench. With no profile nothing starts.
#
#   COMPOSE_PROFILES=rocm MODEL_DIR=~/models MODEL=Qwen3-4B docker compose up -d
#
# The variables may be in a .env file instead. docs/deployment.md lists them all.

# A name with no value is passed on only when it is set.
x-switches: &switches
  XDG_CACHE_HOME: /tmp # so that a GPU's tuning outlasts a restart
  HERON_GPU_GRAPHS:
  HERON_GPU_VARIANTS:
  HERON_PROF:
  HERON_TOPK_HOST:
  HERON_GDN_PORTABLE:
  CRANE_PROF:
  CRANE_PROF_EVERY:
  CRANE_TOPK_HOST:
  CRANE_GDN_PORTABLE:
  ROCBLAS_LAYER:

x-server: &server
  # A shell splits EXTRA_ARGS, which podman-compose would pass as one word.
  entrypoint: [/bin/sh, -fc, 'exec heron serve "$$@" $$EXTRA_ARGS', sh]
  # [::] takes IPv4 too. Rootless podman forwards the host's ::1 as IPv6, which 0.0.0.0 would refuse.
  command:
    - --model-path
    - /models/${MODEL:?set MODEL to a folder or a .gguf file under MODEL_DIR}
    - --host
    - "[::]"
    - --port
    - "8080"
  ports:
    - ${HERON_HOST:-127.0.0.1}:${HERON_PORT:-${CRANE_PORT:-8080}}:8080
  volumes:
    - ${MODEL_DIR:?set MODEL_DIR to the folder that holds your models}:/models:ro
  user: ${HERON_USER:-10001:10001}
  environment: &server-environment
    <<: *switches
    HERON_API_KEY:
    EXTRA_ARGS:
  # The images have this too, but podman's default format drops it.
  healthcheck:
    test: [CMD, curl, --fail, --silent, --noproxy, "*", "http://localhost:8080/health"]
    interval: 30s
    timeout: 10s
    start_period: 10m
  restart: unless-stopped
  # Under SELinux the models could otherwise be read only by relabelling the user's files.
  security_opt:
    - label=disable

x-rocm-build: &rocm-build
  context: .
  dockerfile: docker/rocm/Dockerfile
  args:
    GPU_TARGETS: ${ROCM_TARGETS:-all}

# Never set HSA_OVERRIDE_GFX_VERSION: heron runs only kernels that were built for the real chip.
x-rocm: &rocm
  devices:
    - /dev/kfd:/dev/kfd
    - /dev/dri:/dev/dri
  # The host's numbers, from `getent group render video`: names would be looked up in the image.
  group_add:
    - ${RENDER_GID:-105}
    - ${VIDEO_GID:-39}
  security_opt:
    - seccomp=unconfined
    - apparmor=unconfined
    - label=disable

services:
  heron-cpu:
    <<: *server
    profiles: [cpu]
    image: localhost/heron:cpu
    build:
      context: .
      dockerfile: docker/Dockerfile
      target: runtime

  heron-rocm:
    <<: [*rocm, *server]
    profiles: [rocm]
    image: localhost/heron:rocm
    build:
      <<: *rocm-build
      target: runtime
    environment:
      <<: *server-environment
      HSA_ENABLE_SDMA: "0"

  heron-cuda:
    <<: *server
    profiles: [cuda]
    image: localhost/heron:cuda
    build:
      context: .
      dockerfile: docker/Dockerfile
      target: runtime
      args:
        GPU_TARGETS: ptx
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

  # docker compose run --rm heron-bench-rocm [gdn_bench BH S K V iters | topk_bench N K iters]
  heron-bench-rocm:
    <<: *rocm
    profiles: [rocm-bench]
    image: localhost/heron:rocm-bench
    build:
      <<: *rocm-build
      target: bench
    environment:
      <<: *switches
      HSA_ENABLE_SDMA: "0"
