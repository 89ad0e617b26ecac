"""Whatever goes wrong, there is one right copy or a clear error."""

import errno
import os
import pty
import random
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from kubefit_core import sources
from kubefit_core.sources import SourceError, transfer
from kubefit_core.sources.__main__ import fill
from kubefit_core.sources.cache import IDLE_SECONDS, CacheEntry, saved_bytes, try_lock
from kubefit_core.sources.naming import is_model
from kubefit_core.units import MIB


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(transfer, "_PAUSES", (0.001,) * 8)


def here(files):
    """Downloads in this process, and does not hold the result."""
    entry = CacheEntry(files)
    entry.folder.mkdir(parents=True, exist_ok=True)
    fill(list(files), lambda progress: None)
    return entry.paths[0]


@pytest.mark.parametrize("ranges", [True, False])
def test_cut_connections_carry_on(web, files, content, ranges):
    web.ranges, web.cuts = ranges, random.Random(1).sample(range(MIB), 6)
    assert here(files).read_bytes() == content
    assert not web.cuts
    assert not ranges or sum(web.sent) <= len(content) + 2


def test_a_busy_server_is_asked_again_until_patience_ends(web, files, content):
    web.instead = lambda request: (503, {}, b"")
    with pytest.raises(SourceError, match="answered 503: try again later"):
        here(files)
    answers = iter([(429, {"Retry-After": "0"}, b""), (500, {}, b""), (502, {}, b"")] * 2)
    web.instead = lambda request: next(answers, None)
    assert here(files).read_bytes() == content


@pytest.mark.slow
def test_a_download_killed_at_random_points_resumes(web, files, content):
    path, web.bytes_per_second = CacheEntry(files).paths[0], MIB // 2
    for point in sorted(random.Random(2).sample(range(MIB, len(content) - MIB), 3)):
        web.stall_after = point

        def kill(point=point):
            while saved_bytes(path) < point - MIB:
                time.sleep(0.01)
            for child in psutil.Process().children():
                with suppress(psutil.Error):
                    if "kubefit_core.sources" in child.cmdline():
                        child.kill()

        with ThreadPoolExecutor() as pool, pytest.raises(SourceError, match="with status -9"):
            sources.download(files, lambda done, total: pool.submit(kill))
        assert not path.exists()
    saved, asked = saved_bytes(path), []
    web.stall_after = web.bytes_per_second = None
    web.instead = lambda request: asked.append(request.headers["Range"])
    assert sources.download(files).read_bytes() == content
    starts = [int(span[6:].partition("-")[0]) for span in asked if span != "bytes=0-0"]
    assert min(starts) == saved > 0


def test_a_download_that_gave_up_fetches_only_the_rest(web, files, content, monkeypatch):
    monkeypatch.setattr(transfer, "CONNECTIONS", 1)
    web.instead = lambda request: f"={7 * MIB}-" in request.headers["Range"] and (404, {}, b"")
    with pytest.raises(SourceError, match="404"):
        here(files)
    assert saved_bytes(CacheEntry(files).paths[0]) == 7 * MIB
    web.instead, web.sent = lambda request: None, []
    assert here(files).read_bytes() == content
    assert sum(web.sent) == len(content) - 7 * MIB + 1


def test_a_corrupted_byte_is_caught_and_nothing_is_kept(served, files, content, cache):
    (served / "m.gguf").write_bytes(content[: 5 * MIB] + b"?" + content[5 * MIB + 1 :])
    with pytest.raises(SourceError, match=f"not the planned {files[0].sha256}"):
        sources.download(files)
    assert not list(cache.glob("*/model*"))


def test_a_file_with_no_digest_is_pinned_by_its_etag(web, served, content):
    files = sources.resolve(f"{web.url}/m.gguf")
    os.utime(served / "m.gguf", (0, 0))
    with pytest.raises(SourceError, match="has changed since it was planned"):
        here(files)


def test_a_disk_that_fills_gives_an_error_and_then_resumes(web, files, content, monkeypatch):
    def pwrite(descriptor, data, position, real=os.pwrite):
        if position >= 11 * MIB:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real(descriptor, data[:50_000], position)

    with monkeypatch.context() as full, pytest.raises(SourceError, match="No space left"):
        full.setattr(os, "pwrite", pwrite)
        here(files)
    assert not CacheEntry(files).complete
    assert here(files).read_bytes() == content


def test_a_model_larger_than_the_disk_is_refused_before_it_is_fetched(web, files):
    with pytest.raises(SourceError, match="of disk"):
        here([files[0].model_copy(update={"size": 1 << 60})])
    assert not web.sent


@pytest.mark.slow
def test_eight_at_once_download_one_copy_that_outlasts_the_source(web, files, content, served):
    with ThreadPoolExecutor(8) as pool:
        (path,) = set(pool.map(sources.download, [files] * 8))
    assert path.read_bytes() == content and sum(web.sent) == len(content) + 1
    elsewhere = files[0].model_copy(update={"url": "http://127.0.0.1:9/other.gguf"})
    assert sources.download([elsewhere]) == path


def test_only_what_no_pod_uses_is_evicted_and_only_from_a_claim(files, cache, monkeypatch):
    def entry(digit, idle, held=False):
        made = CacheEntry([files[0].model_copy(update={"sha256": digit * 64})])
        made.folder.mkdir(parents=True)
        made.paths[0].write_bytes(b"x" * MIB)
        made.hold() if held else (made.folder / ".use").touch()
        os.utime(made.folder / ".use", (time.time() - idle * IDLE_SECONDS,) * 2)
        return made.paths[0]

    def make_room(size):
        wanted = CacheEntry([files[0].model_copy(update={"size": size})])
        wanted.hold()
        wanted.make_room()

    paths = entry("1", 9, held=True), entry("2", 3), entry("3", 2), entry("4", 0)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: psutil.disk_usage("/")._replace(free=0))
    with pytest.raises(SourceError, match="of disk"):
        make_room(MIB)
    monkeypatch.setenv("KUBEFIT_CACHE_EVICTS", "1")
    with pytest.raises(SourceError, match="of disk"):
        make_room(3 * MIB)
    make_room(MIB)
    assert [path.exists() for path in paths] == [True, False, True, True]


@pytest.mark.slow
def test_a_terminal_shows_a_bar(files):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "kubefit_cli", "download", files[0].url]
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": "1"}
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=environment):
        os.close(terminal)
        drawn = b""
        with suppress(OSError), open(screen, "rb", buffering=0) as reader:  # noqa: PTH123
            while chunk := reader.read(4096):
                drawn += chunk
    assert b"12.0/12.0 MiB" in drawn and drawn.endswith(b"model.gguf\r\n")


def test_room_promised_to_one_download_is_not_given_to_another(files, monkeypatch):
    first, second = (CacheEntry([files[0].model_copy(update={"sha256": d * 64})]) for d in "12")
    usage = psutil.disk_usage("/")._replace(free=files[0].size * 3 // 2)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    first.hold(), second.hold()
    with (first.folder / ".lock").open("a+") as lock:
        assert try_lock(lock)
        first.make_room()
        with pytest.raises(SourceError, match="of disk"):
            second.make_room()
    second.make_room()


def test_a_cached_file_that_was_touched_is_checked_again(web, files, content):
    path = here(files)
    web.sent.clear()
    path.touch()
    assert not CacheEntry(files).complete
    assert here(files) == path and CacheEntry(files).complete and not web.sent
    path.write_bytes(content[:-1] + b"?")
    with pytest.raises(SourceError, match="not the planned"):
        here(files)
    assert here(files).read_bytes() == content


def test_a_file_that_nothing_identifies_needs_a_digest(web, content):
    pinned = sources.resolve(f"{web.url}/m.gguf")
    web.instead = lambda request: (200, {}, content)
    with pytest.raises(SourceError, match="set sha256"):
        sources.resolve(f"{web.url}/m.gguf")
    with pytest.raises(SourceError, match="has changed since it was planned"):
        here(pinned)


def test_resolving_outlasts_a_hiccup_and_reports_a_spent_quota(web, content):
    answers = iter([(503, {}, b"")])
    web.instead = lambda request: next(answers, None)
    assert sources.resolve(f"{web.url}/m.gguf")[0].size == len(content)
    web.instead = lambda request: (429, {"RateLimit": '"resolvers";r=0;t=55'}, b"")
    with pytest.raises(SourceError) as answer_error:
        sources.resolve(f"{web.url}/m.gguf")
    assert answer_error.value.retry_after == 55


@pytest.mark.parametrize("path", ["mmproj/m-F16.gguf", "m-Projector-f16.gguf", "x/mtp-m-F16.gguf"])
def test_a_companion_is_known_wherever_it_lies(path):
    assert not is_model(path) and is_model("mtp-folder/m-F16.gguf")
