"""Installs conda-forge's HIP and HSA runtimes, with their headers, under a prefix.

    install_runtime.py PREFIX
"""

import asyncio
import sys

import rattler

PACKAGES = ["hip-runtime-amd ==6.3.3", "rocr-runtime ==6.3.3", "rocm-comgr ==6.3.3"]


async def install(prefix: str, packages: list[str]) -> None:
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], PACKAGES))
