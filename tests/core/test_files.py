from kubefit_core import sources
from kubefit_core.files import ModelFile, by_role, main_file
from kubefit_core.spec import ModelSpec


def test_the_models_role_is_not_in_json_since_hashes_are_made_of_that():
    file = ModelFile(url="https://example.com/m.gguf", size=1, etag="a")
    assert file.to_json() == '{"url":"https://example.com/m.gguf","size":1,"etag":"a"}'
    assert ModelFile.model_validate_json(file.to_json()).role == "model"


def test_a_spec_is_pinned_and_downloaded_by_role(tmp_path):
    paths = [tmp_path / f"m-0000{number}-of-00002.gguf" for number in (1, 2)]
    for path in paths:
        path.write_bytes(b"GGUF")
    files = sources.pin(ModelSpec(model=str(paths[1])).sources())
    assert [file.url for file in by_role(files)["model"]] == list(map(str, paths))
    assert main_file(files).url == str(paths[0])
    assert sources.download_all(files) == {"model": paths[0]}


def test_a_draft_is_a_source_of_its_own_and_is_absent_from_json_unless_stated():
    plain = ModelSpec(model="hf://a/b", sha256="0" * 64)
    assert plain.sizing().to_dict() == {}
    assert plain.sources().keys() == plain.changed(draft="none").sources().keys() == {"model"}
    drafted = plain.changed(draft="hf://a/small").for_planning()
    assert drafted.sources() == plain.sources() | {"draft": ("hf://a/small", None)}
