"""Pretend GPUs for heron to run on. tests/standin/settings.h describes the cards, the faults and the counts."""

import os

from paths import BUILD

STANDIN = BUILD / "tests" / "standin"
VENDORS = {"amd": "gfx1201", "nvidia": "sm_90"}
GPU_VARIABLES = ("HERON_GPU_LIBRARY", "HERON_GPU_GRAPHS", "HSA_OVERRIDE_GFX_VERSION", "_VISIBLE_DEVICES")


def without_gpu():
    """The environment, as on a machine with no GPU. A card that is added to it is not tuned, which would be slow."""
    kept = {name: value for name, value in os.environ.items() if not name.endswith(GPU_VARIABLES)}
    return kept | {"HERON_SYSTEM_ROOT": str(STANDIN), "HERON_GPU_VARIANTS": "default"}  # that root has no /sys


def tuned(env, cache):
    """The same environment with the tuner on. It keeps its choices under `cache`."""
    return env | {"HERON_GPU_VARIANTS": "", "XDG_CACHE_HOME": str(cache)}


def with_gpu(cards="amd", faults="", counts=None):
    """The environment, with a vendor's usual card or with some of one vendor's, such as "gfx1036,integrated gfx1201".

    `counts` is a file that gets a JSON object when heron exits.
    """
    cards = VENDORS.get(cards, cards)
    library = STANDIN / ("libcuda.so.1" if cards.startswith("sm_") else "libamdhip64.so.7")
    settings = {"HERON_GPU_LIBRARY": str(library), "STANDIN_CARDS": cards, "STANDIN_FAULTS": faults}
    return without_gpu() | settings | ({"STANDIN_COUNTS": str(counts)} if counts else {})
