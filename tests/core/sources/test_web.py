import base64
import os
import ssl
import subprocess
import sys

import pytest

from dev import faulty, tiny
from kubefit_core import sources
from kubefit_core.sources import SourceError

LOGIN = 200, {"Content-Type": "text/html; charset=utf-8"}, b"<html>Sign in</html>"


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        ("{url}/none.gguf?signature=s3cret", r"none\.gguf answered 404: check the address$"),
        ("{url}/m-00001-of-99999.gguf", "1 to 512"),
        ("http://me:s3cret@127.0.0.1:9/m.gguf", "^a password in the model's address would show"),
        ("http://[", "not a URL"),
        ("ftp://host/m.gguf", "ftp:// is not a source"),
        ("pvc://claim/../m.gguf", "write pvc://claim/path.gguf"),
        ("pvc://claim/m.gguf", "only by a ModelDeployment"),
        ("/no/such.gguf", "No such file"),
        ("/", "not a file"),
    ],
)
def test_a_source_that_is_not_there_says_what_to_do(web, model, reason):
    with pytest.raises(SourceError, match=reason):
        sources.resolve(model.format(url=web.url))


@pytest.mark.parametrize("ranges", [True, False])
def test_a_remote_header_equals_the_local_one(web, served, ranges):
    path, web.ranges = tiny.make("dense", served, vocabulary=20000), ranges
    (remote,) = sources.read_headers(sources.resolve(f"{web.url}/{path.name}"))
    assert [remote] == sources.read_headers(sources.resolve(str(path)))


def test_any_shard_brings_all_of_them_side_by_side(web, served):
    first = tiny.make("dense", served, shards=3)
    second = first.name.replace("00001", "00002")
    assert sources.download(sources.resolve(str(first.with_name(second)))) == first
    files, seen = sources.resolve(f"{web.url}/{second}"), []
    path = sources.download(files, lambda done, total: seen.append((done, total)))
    copies = [path.with_name(f"model-0000{index}-of-00003.gguf") for index in (1, 2, 3)]
    assert [c.read_bytes() for c in copies] == [s.read_bytes() for s in sorted(served.iterdir())]
    total = sum(file.size for file in files)
    assert seen == sorted(seen) and (seen[0], seen[-1]) == ((0, total), (total, total))


def test_a_login_page_is_never_taken_for_the_model(web, files, cache):
    web.instead = lambda request: LOGIN
    for step in (lambda: sources.resolve(files[0].url), lambda: sources.download(files)):
        with pytest.raises(SourceError, match="gave a web page, such as a login"):
            step()
    assert not list(cache.glob("*/*.gguf"))


@pytest.mark.parametrize(
    ("keys", "header"),
    [
        ({"token": " abc\n"}, "Bearer abc"),
        (
            {"Username": "me\r\n", "password": "pä"},
            f"Basic {base64.b64encode('me:pä'.encode()).decode()}",
        ),
    ],
)
def test_credentials_do_not_follow_a_redirect(web, served, content, secret, keys, header):
    secret(**keys)
    with faulty.serving(served) as storage:
        web.instead = lambda request: (302, {"Location": f"{storage.url}/m.gguf"}, b"")
        assert sources.resolve(f"{web.url}/m.gguf")[0].size == len(content)
    assert (web.authorizations, storage.authorizations) == ({header}, {None})


def test_a_broken_token_is_not_quoted(web, secret):
    secret(token="s3cret\nmore")
    with pytest.raises(SourceError, match="line break") as raised:
        sources.resolve(f"{web.url}/m.gguf")
    assert "s3cret" not in str(raised.value)


def test_a_proxy_is_used(web, content, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", web.url)
    monkeypatch.setenv("NO_PROXY", "")
    assert sources.resolve("http://127.0.0.1:9/m.gguf")[0].size == len(content)


def test_a_private_ca_is_trusted_once_it_is_given(served, content, tmp_path, monkeypatch):
    subject = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    make = f"openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert {subject}"
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with faulty.serving(served, tls=tls) as private:
        with pytest.raises(SourceError, match=r"sources\.caBundle"):
            sources.resolve(f"{private.url}/m.gguf")
        monkeypatch.setenv(
            "KUBEFIT_CA_BUNDLE", (tmp_path / "cert").read_text().replace("\n", "\r\n")
        )
        assert sources.resolve(f"{private.url}/m.gguf")[0].size == len(content)


def test_a_file_in_a_claim_must_stay_what_was_planned(served, content, monkeypatch):
    monkeypatch.setenv("KUBEFIT_SOURCE_DIR", str(served))
    files = sources.resolve("PVC://Models/m.gguf")
    assert sources.download(files) == served / "m.gguf"
    os.utime(served / "m.gguf", (0, 0))
    for other in (files, sources.resolve("pvc://models/m.gguf", "0" * 64)):
        with pytest.raises(SourceError, match="not the file that was planned"):
            sources.download(other)


def test_a_download_leaves_no_http_client_in_the_process(files):
    script = (
        "import sys; from kubefit_core import plan, sources;"
        f"sources.download([plan.ModelFile.model_validate({files[0].to_dict()})]);"
        "print({'httpx2', 'huggingface_hub', 'obstore', 'rich'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
