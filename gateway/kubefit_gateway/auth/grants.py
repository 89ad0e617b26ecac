"""Reads the Secret of keys. A line is a key, and then its namespaces or `*` for all of them.

Each line stands alone: one that is wrong, or could mean two things, grants nothing and leaves the
others as they are. Faults quote nothing from a line, since any word of it may be a key.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from kubefit_core.http.keys import Line

NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
ALL = "*"

# A bearer token's alphabet. With the length, it keeps a slip such as `KEY=team-a` from being a key.
_KEY = re.compile(r"(?=.{16})[-A-Za-z0-9._~+/]+=*")
# What people join with hyphens to name a namespace, as in `ml-k8s-staging2-20260131`. A word with
# a number inside, such as `k8sprod`, must be shorter than the last group of a UUID.
_WORD = re.compile(
    r"[A-Z]?[a-z]+[0-9]{0,4}|[A-Za-z0-9]{0,4}|[0-9]{1,8}|(?!.{12})[A-Z]?[a-z]*[0-9]{1,4}[a-z]+"
)
# A word that is followed by a space and another word, with no comma between.
_BEFORE_A_SPACE = re.compile(r"([^\s,]+)\s+(?=[^\s,])")

Namespaces = frozenset[str]
"""The names of the namespaces that a key may use, or `ALL` alone."""


class Grants(NamedTuple):
    """The namespaces of each key, and a message for each line that is disabled."""

    namespaces: dict[bytes, Namespaces]
    faults: list[str]


class _LineError(Exception):
    """Says why a line is disabled."""


def parse(lines: Iterable[Line]) -> Grants:
    grants = Grants({}, [])
    entries: defaultdict[str, list[tuple[str, Namespaces]]] = defaultdict(list)
    for line in lines:
        if text := line.text.partition("#")[0].strip():
            disabled = f"Line {line.number} of {line.file!r} is disabled."
            try:
                key, names = _entry(text)
                entries[key].append((disabled, names))
            except _LineError as error:
                grants.faults.append(f"{disabled} {error}")
    for key, repeats in entries.items():
        if len({names for _, names in repeats}) == 1:
            grants.namespaces[key.encode()] = repeats[0][1]
        else:
            reason = "Another line has the same key with other namespaces. Keep one."
            grants.faults.extend(f"{disabled} {reason}" for disabled, _ in repeats)
    return grants


def _entry(text: str) -> tuple[str, Namespaces]:
    key = text.split()[0]
    rest = text.removeprefix(key)
    names = frozenset(rest.lower().replace(",", " ").split())
    if not _KEY.fullmatch(key):
        raise _LineError(
            "It must begin with a key: 16 or more of A-Z, a-z, 0-9 and -._~+/, and = only at its "
            "end, as UTF-8 text. A space goes between it and its namespaces."
        )
    if not names:
        raise _LineError(
            f"It names no namespace. Put them after the key, on the same line, or {ALL} for all."
        )
    if names == {ALL}:
        return key, names
    if not all(map(NAMESPACE.fullmatch, names)):
        raise _LineError(f"After its key it may have only the names of namespaces, or {ALL} alone.")
    # A list that has run on to a second line, or lost its key, must not make a key of a name.
    if _reads_as_a_name(key):
        raise _LineError(
            "It begins with what looks like a namespace. Put that on the line of its key, or, if "
            "it is a key, use a random one."
        )
    # Nor may two lines that have been joined give the first key the namespaces of the second.
    inner_words = _BEFORE_A_SPACE.findall(rest)
    if any(_KEY.fullmatch(word) and not _reads_as_a_name(word) for word in inner_words):
        raise _LineError(
            "It seems to have a second key. Give that a line of its own, or, if it is a "
            "namespace, put a comma after it."
        )
    return key, names


def _reads_as_a_name(word: str) -> bool:
    return all(map(_WORD.fullmatch, word.split("-")))
