"""What one server accepts.

The server enforces these limits, and `host_reserve` counts the memory that they allow. Both read
them here, so that no accepted request can take a pod past its plan.
"""

from kubefit_core.plan import Layout
from kubefit_core.units import KIB, MIB

MAX_WAITING = 1024
MAX_CHOICES = 64  # prompts × n
MAX_EMBEDDING_INPUTS = 2048
MAX_TOP_LOGPROBS = 20
MAX_STOPS = 32
MAX_STOP_LENGTH = 256
MAX_TOOLS = 256
MAX_SCHEMA_BYTES = 256 * KIB
MAX_JSON_DEPTH = 64
MAX_JSON_CONTAINERS = 1 << 15

QUEUE_BASE_BYTES = 32 * MIB
"""The part of the queue's memory that is for bodies, and for the requests beyond `concurrency`."""


def max_body_bytes(context: int) -> int:
    # A token of escaped non-Latin text takes up to about 12 bytes of JSON.
    return max(8 * MIB, 12 * context)


def max_json_values(context: int) -> int:
    return max(400_000, 2 * context)


def queue_bytes(layout: Layout, embedding_length: int) -> int:
    """Returns the memory for the bodies, prompts and answers of all requests in hand."""
    if layout.pools:
        return QUEUE_BASE_BYTES + MAX_EMBEDDING_INPUTS * 6 * embedding_length
    # The front and the engine each hold a running request's tokens and its grammar. The front also
    # keeps its schema, and the engine the tokens again for each further choice. The factors allow
    # for the quarter of the queue that new requests may not take.
    running = max(8, layout.concurrency) * (16 * layout.context + 4 * MAX_SCHEMA_BYTES)
    return QUEUE_BASE_BYTES + running + MAX_CHOICES * 6 * layout.context


def grammar_bytes(concurrency: int) -> int:
    """Returns the memory for the lexer tables of all constrained answers together."""
    return max(32, 2 * concurrency) * MIB


def parsing_bytes(context: int) -> int:
    """Returns the memory for the one large body that is parsed at a time.

    Python keeps a text that has an emoji at 4 bytes a letter.
    """
    return 8 * max_body_bytes(context)


def prompt_bytes(context: int) -> int:
    """Returns the memory for rendering and tokenizing one request."""
    return 28 * MIB + 5 * max_body_bytes(context) + 384 * context
