"""Name the fields of several runs so that they can be told apart."""

import re
from collections.abc import Sequence

_BRACKETED = re.compile(r"(.*?) \((.+)\)")


def distinct_names(names: Sequence[str], paths: Sequence[object]) -> list[str]:
    """Give fields that share a name the shortest part of their paths that tells them apart."""
    tags = [""] * len(names)
    for name in set(names):
        group = [n for n, each in enumerate(names) if each == name]
        for n, tag in zip(group, _telling_parts([paths[n] for n in group]), strict=True):
            tags[n] = tag
    short, long = [], []
    for name, tag in zip(names, tags, strict=True):
        base, *own = match.groups() if (match := _BRACKETED.fullmatch(name)) else (name,)
        short.append(f"{base} ({tag})" if tag else name)
        long.append(f"{base} ({', '.join((*own, tag))})" if tag else name)
    chosen: list[str] = []
    for name in short if len(set(short)) >= len(set(long)) else long:
        chosen.append(numbered(name, chosen))
    return chosen


def numbered(name: str, taken: Sequence[str]) -> str:
    """Add a number to a name that is taken."""
    others = (f"{name} [{n}]" for n in range(1, len(taken) + 1))
    return next(each for each in (name, *others) if each not in taken)


def run_labels(names: Sequence[str], paths: Sequence[object]) -> list[str]:
    """Give the words that tell two fields apart, such as "run_a" and "run_b"."""
    names = distinct_names(names, paths)
    a, b = map(_BRACKETED.fullmatch, names)
    if a and b and a[1] == b[1]:
        return [a[2], b[2]]
    return ["a", "b"] if names[1].startswith(f"{names[0]} [") else names


def _telling_parts(paths: Sequence[object]) -> list[str]:
    """Take the fewest neighbouring names, as near the end as can be. Equal paths give nothing."""
    split = [tuple(re.findall(r"[^\\/]+", str(path))) for path in paths]
    wanted, longest = len(set(split)), max(map(len, split))
    for size in range(1, longest + 1) if wanted > 1 else ():
        for back in range(longest - size + 1):
            tags = ["/".join(parts[-back - size : -back or None]) for parts in split]
            if all(tags) and len(set(tags)) == wanted:
                return tags
    return [""] * len(paths)
