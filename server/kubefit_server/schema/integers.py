"""An exact regular expression for a range of integers.

llguidance holds bounds as floats, which cannot tell neighbouring integers apart past 2^53.
"""


def integer_pattern(low: int | None, high: int | None) -> str:
    """Matches the integers from `low` to `high`, of which there must be one. None is no bound."""
    options = []
    if low is None or low < 0:
        smallest = 1 if high is None else max(1, -high)
        options.append(f"-({_magnitudes(smallest, None if low is None else -low)})")
    if high is None or high >= 0:
        options.append(_magnitudes(max(0, low or 0), high))
    return "|".join(options)


def _magnitudes(low: int, high: int | None) -> str:
    options = []
    longest = len(str(low if high is None else high))
    for length in range(len(str(low)), longest + 1):
        first = max(low, 10 ** (length - 1) if length > 1 else 0)
        last = 10**length - 1 if high is None else min(high, 10**length - 1)
        options.append(_between(str(first), str(last)))
    if high is None:
        options.append(f"[1-9][0-9]{{{longest},}}")
    return "|".join(options)


def _between(low: str, high: str) -> str:
    """Both have the same number of digits."""
    if low == high:
        return low
    rest = len(low) - 1
    zeros, nines = "0" * rest, "9" * rest
    if low[1:] == zeros and high[1:] == nines:
        return f"[{low[0]}-{high[0]}]" + (f"[0-9]{{{rest}}}" if rest else "")
    if low[0] == high[0]:
        return low[0] + _between(low[1:], high[1:])
    options = [low[0] + _between(low[1:], nines), high[0] + _between(zeros, high[1:])]
    if int(high[0]) - int(low[0]) > 1:
        options.append(_between(f"{int(low[0]) + 1}{zeros}", f"{int(high[0]) - 1}{nines}"))
    return f"({'|'.join(options)})"
