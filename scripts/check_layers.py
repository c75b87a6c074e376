#!/usr/bin/env python3
"""Checks that each folder of src/ includes only itself and the folders before it. Usage: check_layers.py [SRC]"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = "base quant format text device model engine chat runtime convert api hub server cli".split()
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def layer_of(path: Path, source: Path) -> str:
    return Path(os.path.relpath(path, source)).parts[0]


def violations(source: Path) -> Iterator[str]:
    for path in sorted(path for path in source.rglob("*") if path.is_file()):
        layer = layer_of(path, source)
        if layer not in LAYERS:
            yield f"{path}: '{layer}' has no place in the folder order"
            continue
        allowed = LAYERS[: LAYERS.index(layer) + 1]
        for number, line in enumerate(path.read_text(encoding="utf-8").split("\n"), 1):
            if match := INCLUDE.match(line):
                # Where the compiler looks; a header in neither place is the system's.
                header = next(filter(Path.is_file, (path.parent / match[1], source / match[1])), None)
                if header and layer_of(header, source) not in allowed:
                    yield f"{path}:{number}: {layer} may not include {match[1]}"


def main() -> int:
    source = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[1] / "src"
    found = list(violations(source))
    for violation in found:
        print(violation, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
