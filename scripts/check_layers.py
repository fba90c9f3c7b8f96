#!/usr/bin/env python3
"""Fails if folders include each other, directly or by way of others.

The parts of a folder are each of its subfolders, and its own files taken together. In every folder,
from the root down, the parts must have an order in which each includes only those before it.
"""

import argparse
import graphlib
import itertools
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)

# For each part that includes another, the lines that do so.
Edges = dict[tuple[str, str], list[str]]


def includes(source: Path, sources: set[Path]) -> Iterator[tuple[int, Path]]:
    """The number of each line that includes one of `sources`, and that file."""
    text = source.read_bytes()
    for match in _INCLUDE.finditer(text):
        name = os.fsdecode(match[1])
        for candidate in (Path(os.path.normpath(source.parent / name)), Path(name)):
            if candidate in sources:
                yield text.count(b"\n", 0, match.start()) + 1, candidate
                break


def part(folder: Path, file: Path) -> str:
    """Names the part of `folder` that holds `file`: "a/b/" is a subfolder, "a/*" its own files."""
    if file.parent == folder:
        return str(folder / "*")
    return f"{folder / file.relative_to(folder).parts[0]}/"


def edges_by_folder(sources: set[Path]) -> dict[Path, Edges]:
    """An include counts in the deepest folder that holds both of its files."""
    folders: dict[Path, Edges] = defaultdict(lambda: defaultdict(list))
    for source in sorted(sources):
        for line, header in includes(source, sources):
            if header.parent != source.parent:
                folder = Path(os.path.commonpath([source, header]))
                edge = part(folder, source), part(folder, header)
                folders[folder][edge].append(f"{source}:{line}: includes {header}")
    return folders


def cycles(edges: Edges) -> Iterator[str]:
    """Describes cycles until removing the includes that it names would leave none."""
    edges = dict(edges)
    while True:
        order: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
        for user, used in edges:
            order.add(used, user)
        try:
            order.prepare()
            return
        except graphlib.CycleError as error:
            cycle: list[str] = error.args[1]
        user, used = min(itertools.pairwise(cycle), key=lambda edge: len(edges[edge]))
        heading = f"A cycle: {' -> '.join(cycle)}. Its thinnest link is {user} -> {used}"
        yield "\n  ".join([heading, *edges.pop((user, used))])


def check(sources: Iterable[Path]) -> list[str]:
    return [text for edges in edges_by_folder(set(sources)).values() for text in cycles(edges)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sources", type=Path, nargs="+", help="every source and header, relative to the root"
    )
    found = check(parser.parse_args().sources)
    for text in found:
        print(text)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
