"""A cache that release 0.2.0 filled is used as it is."""

import os
from pathlib import Path

import pytest
import yaml

from kubefit_core import sources
from kubefit_core.files import ModelFile

STORED = yaml.safe_load(Path(__file__).with_name("cache-0.2.0.yaml").read_text())


@pytest.fixture(autouse=True)
def filled(cache, web, monkeypatch):
    """The source has nothing, unless a test puts it there."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", web.url)
    for name, file in STORED["cache"].items():
        (cache / name).parent.mkdir(parents=True, exist_ok=True)
        (cache / name).write_text(file["text"])
        os.utime(cache / name, (file["mtime"], file["mtime"]))


def download(name):
    """What the model's files hold once it is downloaded, and what its source had."""
    files = [ModelFile.model_validate(file) for file in STORED["pins"][name]]
    found = sorted(sources.download(files).parent.glob("*.gguf"))
    expected = [STORED["source"][file.url.rpartition("/")[2]] for file in files]
    return [path.read_text() for path in found], expected


@pytest.mark.parametrize("name", ["digest", "etag", "split"])
def test_a_whole_model_needs_no_source(web, name):
    found, expected = download(name)
    assert (found, web.sent) == (expected, [])


def test_a_download_that_was_cut_short_is_finished_in_its_place(cache, served):
    (served / "cut.gguf").write_text(STORED["source"]["cut.gguf"])
    [partial] = cache.glob("*/model.partial")
    found, expected = download("cut")
    assert found == expected
    assert not partial.exists()
