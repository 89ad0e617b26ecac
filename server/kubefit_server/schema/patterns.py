"""Rewrites a schema's regular expressions for the two engines that read them."""

import re

# An escape, a class, the opening of a look-around or of another group, or any one character.
_PART = re.compile(r"\\.|\[(?:\\.|[^\\\]])*\]|\(\?<?[=!]|.", re.DOTALL)
_ESCAPE_OR_CHARACTER = re.compile(r"\\[wWdDsS]-(?!\])|\\.|.", re.DOTALL)
_LOOK_AROUNDS = ("(?=", "(?!", "(?<=", "(?<!")
_NEVER_SPECIAL = " !\"#%&',:;<=>@_`~"


def standard(pattern: str) -> str:
    r"""Returns the pattern as strict ECMAScript spells it, which is what JSON Schema asks for.

    Python, Rust and JavaScript itself are more lenient, so generators pass on needless escapes
    such as `\@`, a bare hyphen as in `[\w-.]`, and Python's `\Z`.
    """

    def outside_a_class(part: str) -> str:
        if part[0] == "\\" and part[1:] and part[1] in _NEVER_SPECIAL + "-":
            return f"\\x{ord(part[1]):02x}"
        return {r"\A": "^", r"\Z": "$", r"\z": "$"}.get(part, part)

    def inside_a_class(match: re.Match[str]) -> str:
        part = match[0]
        return part[:2] + r"\-" if len(part) == 3 else outside_a_class(part)

    return "".join(
        _ESCAPE_OR_CHARACTER.sub(inside_a_class, part) if part[0] == "[" else outside_a_class(part)
        for part in _PART.findall(pattern)
    )


def without_assertions(pattern: str) -> str:
    """Removes look-arounds and word boundaries, which a grammar cannot express.

    The result matches all that the pattern does, and more.
    """
    kept = []
    depth = 0  # of groups, counted from the outermost look-around
    for part in _PART.findall(pattern):
        if part in _LOOK_AROUNDS or (depth and part == "("):
            depth += 1
        elif depth and part == ")":
            depth -= 1
        elif not depth and part not in (r"\b", r"\B"):
            kept.append(part)
    return "".join(kept)
