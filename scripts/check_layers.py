#!/usr/bin/env python3
"""Checks the layout of src/. Usage: check_layers.py [SRC]

Each folder includes only itself and the folders before it, none holds too many files, and code names a model family
only where that family lives.
"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = [
    "base",
    "quant",
    "format",
    "text",
    "device",
    "model",
    "engine",
    "chat",
    "runtime",
    "convert",
    "api",
    "hub",
    "server",
    "cli",
]
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
MAX_FILES = 40

FAMILY_HOMES = ("model/families", "model/drafters")
# Tokenizers and forms of tool call go by their models' names too, and other programs have their own lists of models.
SHARES_NAMES = ("text/tokenizer", "chat/formats", "server/apis/crane", "server/apis/llama", "cli/compat")
FAMILY = re.compile(r'const Family (\w+) = \{\s*("[^"]+"(?:,\s*\{[^}]*\})?)')
COMMENT_OR_TOKEN = re.compile(r'//.*|"(?:\\.|[^"\\])*"|\w+')


def layer_of(path: Path, source: Path) -> str:
    return Path(os.path.relpath(path, source)).parts[0]


def include_violations(source: Path) -> Iterator[str]:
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


def crowded_folders(source: Path) -> Iterator[str]:
    for folder in sorted(path for path in source.rglob("*") if path.is_dir()):
        if (count := sum(path.is_file() for path in folder.iterdir())) > MAX_FILES:
            yield f"{folder}: holds {count} files; the limit is {MAX_FILES}"


def family_names(source: Path) -> set[str]:
    """Each family's symbol, and its architecture and model types as string literals."""
    names: set[str] = set()
    for path in (path for home in FAMILY_HOMES for path in (source / home).glob("*.c")):
        for symbol, spellings in FAMILY.findall(path.read_text(encoding="utf-8")):
            names |= {symbol, *re.findall(r'"[^"]+"', spellings)}
    return names


def stray_family_names(source: Path) -> Iterator[str]:
    names = family_names(source)
    for path in sorted(source.rglob("*.[ch]")):
        if path.relative_to(source).as_posix().startswith(FAMILY_HOMES + SHARES_NAMES):
            continue
        for number, line in enumerate(path.read_text(encoding="utf-8").split("\n"), 1):
            for token in COMMENT_OR_TOKEN.findall(line):
                if re.sub(r'\.[a-z].*"', '"', token) in names:  # also as the start of a GGUF key
                    yield f"{path}:{number}: {token} names a model family outside model/families"


def main() -> int:
    source = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[1] / "src"
    found = [*include_violations(source), *crowded_folders(source), *stray_family_names(source)]
    for violation in found:
        print(violation, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
