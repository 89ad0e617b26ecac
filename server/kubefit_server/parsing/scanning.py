"""Finds markers in text that arrives in pieces."""

from collections.abc import Iterable


def scan(text: str, markers: Iterable[str]) -> tuple[str, str | None, str]:
    """Returns the text before the first marker, that marker, and the rest.

    With no marker found, the rest is any ending that more text could turn into one.
    """
    found, at, held = None, len(text), len(text)
    for marker in markers:
        if 0 <= (index := text.find(marker)) < at:
            found, at = marker, index
        index = text.find(marker[0], max(0, len(text) - len(marker) + 1))
        while 0 <= index < held and not marker.startswith(text[index:]):
            index = text.find(marker[0], index + 1)
        if 0 <= index < held:
            held = index
    if found:
        return text[:at], found, text[at + len(found) :]
    return text[:held], None, text[held:]
