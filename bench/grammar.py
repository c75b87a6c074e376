#!/usr/bin/env python3
"""Measures what constrained decoding costs: compiling schemas, and the masks for typical answers, each from cold.

bench/grammar.py FOLDER ROWS, where FOLDER holds a tokenizer.json and ROWS is the model's vocabulary size
"""

import argparse
import json
import subprocess
from typing import Any

from serving import HERON

PROSE = "The grey heron stands in the shallows for an hour, and then strikes. Größe: 90–98 cm; 苍鹭 in Chinese. "
CODE = 'for (int i = 0; i < count; i++) {\n    printf("%d\\n", totals[i]);\n}\n'
TEXT = {"type": "string"}


def record(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


def cases() -> dict[str, tuple[dict[str, Any], str]]:
    """For each name, a request to the probe and an answer to it."""
    count = {"type": "integer", "minimum": 0, "maximum": 2**53 - 1}
    sighting = record(site=TEXT, count=count, kind={"enum": ["adult", "juvenile"]}, note=TEXT | {"maxLength": 200})
    rows = [{"site": "North marsh", "count": 17 * i, "kind": "adult", "note": PROSE} for i in range(5)]
    formats = record(
        at=TEXT | {"format": "date-time"},
        by=TEXT | {"format": "email"},
        link=TEXT | {"format": "uri"},
        tag=TEXT | {"pattern": "^[a-zA-Z0-9_-]{1,64}$"},
    )
    formatted = {"at": "2024-05-06T07:08:09Z", "by": "warden@example.org", "link": "https://example.org/birds?id=7"}
    tools = [
        {"name": f"tool{i}", "parameters": record(path=TEXT, content=TEXT, limit=count, flag={"type": "boolean"})}
        for i in range(300)
    ]
    arguments = {"path": "src/main.c", "content": CODE * 8, "limit": 200, "flag": "true"}
    call = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return {
        "any object": ({"schema": None}, json.dumps({"rows": rows}, indent=2, ensure_ascii=False)),
        "records": ({"schema": {"type": "array", "items": sighting}}, json.dumps(rows, indent=2, ensure_ascii=False)),
        "formats and a pattern": ({"schema": formats}, json.dumps(formatted | {"tag": "north-marsh_survey"})),
        "one of 300 tools": (
            {"tools": tools, "format": 1, "must_call": True},
            f"<tool_call>\n<function=tool123>\n{call}</function>\n</tool_call>",
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("rows")
    parser.add_argument("--probe", default=HERON.parents[1] / "build-test" / "tests" / "grammar")
    options = parser.parse_args()
    repeats = 5
    lines = [
        json.dumps(request | {"strict": True, "texts": [text.encode().hex()]}) + "\n"
        for request, text in cases().values()
    ]
    command = [options.probe, options.folder, options.rows]
    output = subprocess.run(command, input="".join(lines * repeats), stdout=subprocess.PIPE, check=True, text=True)
    index, *replies = map(json.loads, output.stdout.splitlines())
    print(f"Indexing the vocabulary: {index['seconds'] * 1e3:.0f} ms. The best of {repeats}, in ms:\n")
    print("| Answer | Compiling | Tokens | A token | The slowest token |\n|---|--:|--:|--:|--:|")
    for i, name in enumerate(cases()):
        own = replies[i :: len(lines)]
        best = min((reply["texts"][0] for reply in own), key=lambda reading: reading["seconds"])
        if not best["accepted"]:
            raise SystemExit(f"the answer for '{name}' was not accepted")
        compiling = min(reply["seconds"] for reply in own)
        each = best["seconds"] / best["tokens"]
        print(f"| {name} | {compiling * 1e3:.2f} | {best['tokens']} | {each * 1e3:.3f} | {best['slowest'] * 1e3:.2f} |")


if __name__ == "__main__":
    main()
