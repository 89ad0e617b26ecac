"""Tells whether token ids to embed came from this model's tokenizer.

Another tokenizer's ids stand for other words here, and their vector is junk that nothing later
would notice. Two things give them away: they lack the tokens that this tokenizer puts around every
text, or the text that they spell is one that this tokenizer would have split otherwise.
"""

import itertools
from array import array

from kubefit_core.http.errors import ApiError, invalid
from kubefit_core.llama.vocabulary import Vocabulary

_UNKNOWN = b"<unk>"  # SentencePiece's token for a character that it lacks


def foreign_ids(index: int, why: str) -> ApiError:
    return invalid(
        f"input[{index}] holds token ids that are not this model's: {why}. Send the text instead. "
        "In LangChain's OpenAIEmbeddings, set `check_embedding_ctx_length=False`.",
        "input",
    )


def can_be_tokenized_so(vocabulary: Vocabulary, tokens: "array[int]") -> bool:
    """Says whether this tokenizer would split the text that the tokens spell in just this way.

    The text between two special tokens is tokenized alone, so each such run is checked alone.
    """
    specials = set(vocabulary.specials.values())
    spelt = ((token, vocabulary.describe(token)[0]) for token in tokens)
    groups = itertools.groupby(spelt, lambda each: each[0] in specials or each[1] == _UNKNOWN)
    for number, (special, group) in enumerate(groups):
        if special:
            continue
        run = list(group)
        if number:
            # Tokenizers differ in whether they put a space after a special token.
            run = list(itertools.dropwhile(lambda each: not each[1].startswith(b" "), run))
        # A client may have cut the ids short, inside a character or inside white space.
        while run and not _is_whole_text(run[-1][1]):
            run.pop()
        if run and not _splits_alike(vocabulary, run):
            return False
    return True


def _is_whole_text(piece: bytes) -> bool:
    text = piece.decode(errors="replace")
    return bool(text.strip()) and "\ufffd" not in text


def _splits_alike(vocabulary: Vocabulary, run: list[tuple[int, bytes]]) -> bool:
    tokens = array("i", [token for token, _ in run])
    text = b"".join(piece for _, piece in run).decode(errors="replace")
    # Some tokenizers open every text with a space, which its first token then spells.
    spellings = dict.fromkeys((text, text.removeprefix(" ")))
    return any(vocabulary.tokenize(each, control=True) == tokens for each in spellings)
