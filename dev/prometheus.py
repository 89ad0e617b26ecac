"""`python -m dev.prometheus` fetches Prometheus and promtool into the cache, once.

conda-forge's build has Kubernetes discovery but no promtool, and Debian's is the reverse.
"""

from pathlib import Path

from dev import packages


def server() -> Path:
    return packages.from_conda_forge("monitoring", "prometheus", "2.34.0")


def promtool() -> Path:
    # Newer releases have it in a package of its own.
    either = "?or(?exact-name(prometheus),?exact-name(promtool))"
    return packages.from_debian("monitoring/promtool", either)


if __name__ == "__main__":
    print(server(), promtool(), sep="\n")
