"""Natural text, in two sets that share nothing: one to tune on, and one kept for the figures.

Documents are cut from Python's language reference, which every Python has with it.
"""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from pydoc_data.topics import topics

from dev import models
from kubefit_core.llama.vocabulary import Vocabulary

SETS = ("held-out", "tuning")


@functools.cache
def _vocabulary() -> Vocabulary:
    return Vocabulary.open(models.chat())


def tokens(text: str) -> Sequence[int]:
    return _vocabulary().tokenize(text, control=True)


class Texts:
    def __init__(self, name: str) -> None:
        self.prompts = Path(__file__).with_name(f"prompts-{name}.txt").read_text().splitlines()
        blocks = (
            " ".join(block.split()) for text in topics.values() for block in text.split("\n\n")
        )
        prose = [
            block for block in dict.fromkeys(blocks) if re.fullmatch(r"[A-Z][^=|>]{80,}[.:]", block)
        ]
        half = len(prose) // 2
        self._tokens = tokens("\n\n".join(prose[:half] if name == "tuning" else prose[half:]))

    def documents(self, count: int, length: int) -> list[str]:
        """Each of about `length` tokens, and none overlapping another."""
        assert count * length <= len(self._tokens), "there is not enough text"
        parts = (self._tokens[n * length : (n + 1) * length] for n in range(count))
        return [
            b"".join(map(_vocabulary().piece, p)).decode(errors="ignore").strip() for p in parts
        ]
