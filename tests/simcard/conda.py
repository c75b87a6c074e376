"""Installs packages of conda-forge under a prefix, on a machine that need not have conda.

conda.py PREFIX PACKAGE...
"""

import asyncio
import os
import sys

import rattler


async def install(prefix: str, packages: list[str]) -> None:
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], sys.argv[2:]))
    os._exit(0)  # rattler's threads can crash the interpreter while it shuts down
