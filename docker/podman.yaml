# For rootless podman, where the host's group ids mean nothing, and keep-groups must be the only entry:
#   COMPOSE_FILE=compose.yaml:docker/podman.yaml

services:
  heron-rocm:
    group_add: !override [keep-groups]
  heron-bench-rocm:
    group_add: !override [keep-groups]
