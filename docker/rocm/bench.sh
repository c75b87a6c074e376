#!/bin/sh
# What the bench image runs when it is given no command.
set -e
gdn_bench
topk_bench
