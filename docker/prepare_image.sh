#!/bin/sh
# Makes a bare Debian ready to run heron. curl runs the health check, and its library downloads models.
set -eu
apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ca-certificates curl
rm -rf /var/lib/apt/lists/*
useradd --uid 10001 --user-group --create-home --no-log-init heron
