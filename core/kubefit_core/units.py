"""Byte counts as Kubernetes and people write them."""

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30


def format_bytes(count: float) -> str:
    if count >= GIB:
        return f"{count / GIB:.1f} GiB"
    return f"{count / MIB:.{0 if count >= 10 * MIB else 1}f} MiB"
