"""A model and its draft are pinned, fetched and kept each on its own."""

import os

import pytest
from typer.testing import CliRunner

from dev import faulty, tiny
from kubefit_cli.main import app
from kubefit_core import sources
from kubefit_core.sources import SourceError
from kubefit_core.spec import ModelSpec
from tests.operator import builders as b
from tests.operator.machines import whole

SMALL = b"GGUF, and small"


def pin(model, draft, pinned=()):
    return sources.pin(ModelSpec(model=model, draft=draft).sources(), pinned)


def test_one_bar_covers_both_and_another_draft_fetches_only_itself(web, served, content):
    (served / "a.gguf").write_bytes(SMALL)
    (served / "b.gguf").write_bytes(SMALL * 2)
    files, seen = pin(f"{web.url}/m.gguf", f"{web.url}/a.gguf"), []
    first = sources.download_all(files, lambda *report: seen.append(report))
    assert [path.read_bytes() for path in first.values()] == [content, SMALL]
    assert seen == sorted(seen)
    assert {total for _, total in seen} == {seen[-1][0]} == {len(content) + len(SMALL)}

    (served / "m.gguf").unlink()
    second = sources.download_all(pin(f"{web.url}/m.gguf", f"{web.url}/b.gguf", files[:1]))
    assert (second["model"], second["draft"].read_bytes()) == (first["model"], SMALL * 2)


@pytest.mark.parametrize("is_elsewhere", [False, True])
def test_a_draft_gets_the_models_token_only_on_its_host(web, served, monkeypatch, is_elsewhere):
    monkeypatch.setenv("KUBEFIT_SECRET_token", "private")
    model, draft = (tiny.make(family, served).name for family in ("dense", "hybrid"))
    with faulty.serving(served) as other:
        files = pin(f"{web.url}/{model}", f"{(other if is_elsewhere else web).url}/{draft}")
        assert list(sources.read_all_headers(files)) == ["model", "draft"]
        sources.download_all(files)
    assert web.authorizations == {"Bearer private"}
    assert other.authorizations == ({None} if is_elsewhere else set())


def test_an_error_says_that_it_is_the_drafts(web, content):
    with pytest.raises(SourceError, match=r"^draft: .*absent\.gguf"):
        pin(f"{web.url}/m.gguf", f"{web.url}/absent.gguf")


def test_the_download_container_leaves_a_draft_in_a_claim_to_the_server(
    web, content, tmp_path, monkeypatch
):
    (tmp_path / "d.gguf").write_bytes(SMALL)
    monkeypatch.setenv("KUBEFIT_DRAFT_DIR", str(tmp_path))
    files = pin(f"{web.url}/m.gguf", "pvc://claim/d.gguf")
    assert (files[1].role, files[1].url) == ("draft", str(tmp_path / "d.gguf"))

    os.utime(tmp_path / "d.gguf", (0, 0))
    plan = b.stored(whole("a", "L4")).plan.changed(files=files)
    result = CliRunner().invoke(app, ["download"], env={"KUBEFIT_PLAN": plan.to_json()})
    assert result.exit_code == 0
    with pytest.raises(SourceError, match=r"^draft: .* is not the file that was planned"):
        sources.download_all(files)
