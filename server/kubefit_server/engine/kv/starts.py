"""Where a prompt can start from in a stateful model's slot, and what each start is worth."""

from array import array
from collections.abc import Iterator

from kubefit_server.engine.kv.checkpoints import LEAST_GAIN, TAIL
from kubefit_server.engine.kv.slots import Match, Memory, Saved, Slot, reusable


def starts(
    slot: Slot, prompt: "array[int]", memory: Memory, *, busy: bool
) -> Iterator[tuple[int, Match]]:
    """Each with the tokens that it saves, less what it costs."""
    common = reusable(slot.tokens, prompt)
    next_turn = follows(slot, common)
    cost = parking_cost(slot) if slot.parked else 0
    if checkpoint := last_checkpoint(slot, common):
        yield checkpoint.length - cost, Match(slot, checkpoint.length, 0, checkpoint, next_turn)
    if busy:
        return
    if common == len(slot.tokens):
        yield common - cost, Match(slot, common, 0, None, True)
    elif (
        not slot.parked
        and (next_turn or 2 * common > len(slot.tokens))  # the slot loses all the rest
        and memory.can_rewind(slot.sequence, common)
    ):
        yield common - (0 if next_turn else LEAST_GAIN), Match(slot, common, 0, None, next_turn)


def follows(slot: Slot, common: int) -> bool:
    """Whether a prompt with that much in common with the slot repeats the slot's own."""
    return common >= max(LEAST_GAIN, min(slot.asked - TAIL, len(slot.tokens)))


def last_checkpoint(slot: Slot, length: int) -> Saved | None:
    return next((each for each in reversed(slot.checkpoints) if each.length <= length), None)


def parking_cost(slot: Slot) -> int:
    """In tokens. It copies the prefix too, which then takes cells of its own."""
    return LEAST_GAIN + len(slot.tokens) // 16
