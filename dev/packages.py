"""Single programs from conda-forge and Debian, unpacked into the cache and never installed."""

import subprocess
from pathlib import Path

from dev.cache import cached


def from_conda_forge(group: str, program: str, version: str) -> Path:
    """For a program that needs none of conda's libraries."""

    def fetch(path: Path) -> None:
        prefix, channel = path.with_name("prefix"), ("--override-channels", "--channel=conda-forge")
        create = "micromamba", "create", "--yes", "--always-copy", "--prefix", prefix
        _run(path.parent, *create, *channel, f"{program}={version}")
        (prefix / "bin" / program).rename(path)

    return cached(f"{group}/{program}-{version}", fetch)


def from_debian(name: str, packages: str) -> Path:
    """`name` ends in the program's; `packages` is a name or an apt pattern."""

    def fetch(path: Path) -> None:
        folder = path.parent
        (folder / "lists/partial").mkdir(parents=True)
        options = f"Dir::Cache={folder}", f"Dir::State::Lists={folder}/lists"
        apt = ["apt-get", "-qq", *(word for option in options for word in ("-o", option))]
        # Fails if any one source is unreachable; the download fails if the needed one was.
        subprocess.run([*apt, "update"], capture_output=True, check=False)
        _run(folder, *apt, "download", packages)
        for archive in folder.glob("*.deb"):
            _run(folder, "dpkg", "--extract", archive, "unpacked")
        (folder / "unpacked/usr/bin" / path.name).rename(path)

    return cached(name, fetch)


def _run(folder: Path, *command: object) -> None:
    subprocess.run(list(map(str, command)), cwd=folder, check=True, stdout=subprocess.DEVNULL)
