"""What the clients say, in two sets of different kinds: one to tune on, and one for the figures.

The tuning set is cut from Python's language reference, which every Python has with it. The held-out
set is cut from the licences that every Debian or Ubuntu has. Each set has questions of its own.

A server keeps running from one round to the next, so no text may begin as an earlier one did. Each
round therefore draws its own texts from a seed, which gives both servers the same ones.
"""

import functools
import random
import re
from collections.abc import Sequence
from pathlib import Path
from pydoc_data.topics import topics

from dev import models
from kubefit_core.llama.vocabulary import Vocabulary

SETS = ("held-out", "tuning")

Messages = list[dict[str, str]]

_LICENCES = Path("/usr/share/common-licenses")


def asking(question: str, system: str = "You are a helpful assistant.") -> Messages:
    return [{"role": "system", "content": system}, {"role": "user", "content": question}]


def tokens(text: str) -> Sequence[int]:
    return _vocabulary().tokenize(text, control=True)


class Texts:
    def __init__(self, name: str, seed: str = "") -> None:
        self.name = name
        self.chance = random.Random(seed)
        self._prompts = Path(__file__).with_name(f"prompts-{name}.txt").read_text().splitlines()
        self.chance.shuffle(self._prompts)

    def lengths(self, count: int, mean: int, spread: float = 0.5) -> list[int]:
        """Evenly spaced within `spread` of the mean and shuffled, so every round has equal work."""
        places = [(2 * n + 1) / count - 1 for n in range(count)]
        self.chance.shuffle(places)
        return [round(mean * (1 + spread * place)) for place in places]

    def prompt(self) -> str:
        """The next of the set's short requests, each of which asks for a long answer."""
        self._prompts.append(self._prompts.pop(0))
        return self._prompts[-1]

    def question(self, text: str = "") -> Messages:
        """A chat of `text` or the next prompt, which shares only a few tokens with any other."""
        return asking(text or self.prompt(), f"You are assistant {self.chance.randrange(10_000)}.")

    def passage(self, length: int) -> str:
        """About `length` tokens of prose, from anywhere in the set."""
        prose = _prose(self.name)
        start = self.chance.randrange(len(prose) - length)
        pieces = map(_vocabulary().piece, prose[start : start + length])
        return b"".join(pieces).decode(errors="ignore").strip()

    def document(self, length: int) -> str:
        """A passage under a number, so that no cache holds it even if it was drawn before."""
        return f"{self.chance.randrange(100_000)}. {self.passage(length - 6)}"

    def documents(self, count: int, length: int, spread: float = 0) -> list[str]:
        return [self.document(each) for each in self.lengths(count, length, spread)]


@functools.cache
def _vocabulary() -> Vocabulary:
    return Vocabulary.open(models.chat())


@functools.cache
def _prose(name: str) -> Sequence[int]:
    """The set's paragraphs of whole sentences, each once."""
    if name == "tuning":
        sources = list(topics.values())
    else:
        sources = [path.read_text() for path in sorted(_LICENCES.iterdir())]
    blocks = dict.fromkeys(" ".join(b.split()) for text in sources for b in text.split("\n\n"))
    return tokens("\n\n".join(b for b in blocks if re.fullmatch(r"[A-Z\d][^=|>*]{80,}[.:]", b)))
