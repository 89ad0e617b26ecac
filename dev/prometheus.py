"""`python -m dev.prometheus` fetches Prometheus and promtool into the cache, once.

conda-forge's build has Kubernetes discovery but no promtool, and Debian's is the reverse.
"""

import subprocess
from pathlib import Path

from dev.cache import cached

VERSION = "2.34.0"


def _run(folder: Path, *command: object) -> None:
    subprocess.run(list(map(str, command)), cwd=folder, check=True, stdout=subprocess.DEVNULL)


def server() -> Path:
    def fetch(path: Path) -> None:
        prefix, channel = path.with_name("prefix"), ("--override-channels", "--channel=conda-forge")
        create = "micromamba", "create", "--yes", "--always-copy", "--prefix", prefix
        _run(path.parent, *create, *channel, f"prometheus={VERSION}")
        (prefix / "bin/prometheus").rename(path)

    return cached(f"monitoring/prometheus-{VERSION}", fetch)


def promtool() -> Path:
    def fetch(path: Path) -> None:
        folder = path.parent
        (folder / "lists/partial").mkdir(parents=True)
        options = f"Dir::Cache={folder}", f"Dir::State::Lists={folder}/lists"
        apt = ["apt-get", "-qq", *(word for option in options for word in ("-o", option))]
        # Fails if any one source is unreachable; the download fails if the needed one was.
        subprocess.run([*apt, "update"], capture_output=True, check=False)
        # Newer releases have it in a package of its own.
        _run(folder, *apt, "download", "?or(?exact-name(prometheus),?exact-name(promtool))")
        for archive in folder.glob("*.deb"):
            _run(folder, "dpkg", "--extract", archive, "unpacked")
        (folder / "unpacked/usr/bin/promtool").rename(path)

    return cached("monitoring/promtool", fetch)


if __name__ == "__main__":
    print(server(), promtool(), sep="\n")
