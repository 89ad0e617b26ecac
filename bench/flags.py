"""llama-server's best flags for each workload on two cores, and why they were chosen.

`python -m bench --inputs tuning --workloads NAME --flags=A --flags=B` tries others.
"""

_EMBEDDING = "--parallel 16 --kv-unified"

FLAGS: dict[str, dict[str, str]] = {
    "chats-16": {"": "--parallel 16"},
    "chats-32": {"": "--parallel 32"},
    "long": {"": "--parallel 4"},
    "clients-1": {"": "--parallel 1"},
    "clients-16": {"": "--parallel 16"},
    "prefix": {"": "--parallel 1"},
    "agents": {"": "--parallel 8"},
    "documents": {"": "--parallel 4"},
    "choices": {"": "--parallel 8"},
    "editing": {
        "without n-grams": "--parallel 1",
        "with n-grams": "--parallel 1 --spec-type ngram-simple",
    },
    "schema": {"": "--parallel 1"},
    "gap": {"": "--parallel 4 --batch-size 128"},
    "behind-prompt": {"": "--parallel 2 --batch-size 128"},
    "behind-choices": {"": "--parallel 65 --kv-unified"},
    "neighbour": {"": "--parallel 1 --threads 1"},
    "rotation": {"": "--parallel 2"},
    "mixed": {"": "--parallel 4 --kv-unified"},
    "draft": {
        "without the draft": "--parallel 1",
        "with the draft": "--parallel 1 --spec-type draft-simple",
    },
    "embed-short": {"": "--parallel 1"},
    "embed-short-16": {"": _EMBEDDING},
    "embed-long": {"": _EMBEDDING},
    "behind-embedding": {"": _EMBEDDING},
    "start": {"": "--parallel 1"},
    "growth": {"": "--parallel 1"},
    "costless": {"": "--parallel 16"},
    "larger": {"": "--parallel 8"},
    "window-turns": {"": "--parallel 8"},
    "window-unrelated": {"": "--parallel 8"},
    "hybrid-turns": {"": "--parallel 8"},
    "hybrid-unrelated": {"": "--parallel 8"},
}
"""By workload, and then by what the table's row adds to the name of llama-server."""
