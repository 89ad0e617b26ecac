import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from dev import tiny
from dev.hub import COMMIT, serving
from kubefit_core import sources
from kubefit_core.sources import SourceError


@pytest.fixture
def server(tmp_path, monkeypatch):
    (tmp_path / "served").mkdir()
    with serving(tmp_path / "served") as running:
        monkeypatch.setenv("HF_ENDPOINT", running.url)
        monkeypatch.setenv("HF_TOKEN", "secret")
        monkeypatch.setenv("KUBEFIT_CACHE_DIR", str(tmp_path / "cache"))
        yield running


@pytest.fixture
def repository(server):
    names = ["m-Q4_K_M", "m.q8_0", "m-UD-Q2_K_XL", "m-BF16", "m-F16", "mmproj-F16", "m-IQ4_XS"]
    for name in [*names, "Q6_K/m-Q6_K-00001-of-00002", "Q6_K/m-Q6_K-00002-of-00002"]:
        (server.folder / name).parent.mkdir(exist_ok=True)
        (server.folder / f"{name}.gguf").write_text(name)


def cached(tmp_path):
    return [path for path in (tmp_path / "cache").glob("*/*") if path.name != ".lock"]


@pytest.mark.parametrize(
    ("choice", "names"),
    [
        ("", ["m-Q4_K_M"]),
        (":Q8_0 \r\n", ["m.q8_0"]),
        (":f16", ["m-F16"]),
        (":q2_k_xl", ["m-UD-Q2_K_XL"]),
        ("/m-IQ4_XS.gguf", ["m-IQ4_XS"]),
        (":Q6_K", ["Q6_K/m-Q6_K-00001-of-00002", "Q6_K/m-Q6_K-00002-of-00002"]),
    ],
)
def test_a_hub_reference_is_pinned_to_a_commit_and_digests(server, repository, choice, names):
    files = sources.resolve(f" HF://org/repo{choice}")
    assert [f.url for f in files] == [
        f"{server.url}/org/repo/resolve/{COMMIT}/{n}.gguf" for n in names
    ]
    assert all(len(file.sha256) == 64 for file in files)
    assert sources.download(files).read_text() == names[0]


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        ("hf://org/repo:Q5_0", "no Q5_0 file; choose from BF16, F16, IQ4_XS, Q4_K_M, Q6_K, Q8_0"),
        ("hf://org/repo/other.gguf", "has no other.gguf"),
        ("hf://org/missing", "answered 404"),
        ("hf://repo", "write hf://org/repo:QUANT"),
        ("{url}/none.gguf?signature=s3cret", r"none\.gguf answered 404: check the address$"),
        ("{url}/m-00001-of-99999.gguf", "1 to 512"),
        ("http://[", "not a URL"),
        ("ftp://host/m.gguf", "ftp:// is not a source"),
        ("/no/such.gguf", "No such file"),
        ("/", "not a file"),
    ],
)
def test_a_source_that_is_not_there_says_what_to_do(server, repository, model, reason):
    with pytest.raises(SourceError, match=reason):
        sources.resolve(model.format(url=server.url))


def test_the_hubs_token_goes_to_the_hub_alone(server, repository):
    with serving(server.folder) as storage:
        server.storage = storage.url
        sources.download(sources.resolve("hf://org/repo"))
        sources.resolve(f"{storage.url}/m-F16.gguf")
    assert (server.tokens, storage.tokens) == ({"Bearer secret"}, {None})


def test_any_shard_brings_all_of_them_side_by_side(server):
    first = tiny.make("dense", server.folder, shards=3)
    second = first.name.replace("00001", "00002")
    assert sources.download(sources.resolve(str(first.with_name(second)))) == first
    files, seen = sources.resolve(f"{server.url}/{second}"), []
    path = sources.download(files, lambda done, total: seen.append((done, total)))
    assert path.name == first.name
    for shard in server.folder.iterdir():
        assert path.with_name(shard.name).read_bytes() == shard.read_bytes()
    total = sum(file.size for file in files)
    assert seen == sorted(seen) and (seen[0], seen[-1]) == ((0, total), (total, total))


@pytest.mark.parametrize("ranges", [True, False])
def test_a_remote_header_equals_the_local_one(server, ranges):
    path, server.ranges = tiny.make("dense", server.folder, vocabulary=20000), ranges
    (remote,) = sources.read_headers(sources.resolve(f"{server.url}/{path.name}"))
    assert [remote] == sources.read_headers(sources.resolve(str(path)))


def test_several_at_once_download_one_copy(server, repository):
    files = sources.resolve("hf://org/repo")
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(sources.download, [files] * 4))) == 1
    assert server.sent == files[0].size


def test_a_cut_download_leaves_nothing_and_the_next_one_works(server, repository, tmp_path):
    files, server.cut_at = sources.resolve("hf://org/repo"), 3
    with pytest.raises(SourceError, match="cannot read"):
        sources.download(files)
    assert cached(tmp_path) == []
    server.cut_at = None
    assert sources.download(files).read_text() == "m-Q4_K_M"


@pytest.mark.parametrize(
    ("model", "reason"), [("hf://org/repo", "SHA-256"), ("{url}/m-Q4_K_M.gguf", "has changed")]
)
def test_other_bytes_than_the_pinned_ones_are_never_kept(
    server, repository, tmp_path, model, reason
):
    files = sources.resolve(model.format(url=server.url))
    (server.folder / "m-Q4_K_M.gguf").write_text("m-Q4_K_X")
    os.utime(server.folder / "m-Q4_K_M.gguf", (0, 0))
    with pytest.raises(SourceError, match=reason):
        sources.download(files)
    assert cached(tmp_path) == []


def test_a_model_larger_than_the_disk_is_refused_before_it_is_fetched(server, repository):
    (file,) = sources.resolve("hf://org/repo")
    with pytest.raises(SourceError, match="of disk"):
        sources.download([file.model_copy(update={"size": 1 << 60})])
    assert server.sent == 0
