"""Removals and restores, whose outcome depends on how the real API server merges and prunes."""

import json
import os

import pytest

from dev import weightless
from tests.cluster import scenes
from tests.operator.machines import whole

scene = scenes.scene

EXTRAS = {
    "apiKeySecret": "keys",
    "modelSecret": "login",
    "pod": {
        "serviceAccountName": "privileged",
        "labels": {"privileged": "yes"},
        "env": [{"name": "SECRET", "valueFrom": {"secretKeyRef": {"name": "login", "key": "a"}}}],
    },
}


@pytest.fixture(scope="module")
def site(scene):
    scene.add(whole("restore", "L4", 16), group="restore")
    scene.await_nodes()
    scene.kubectl("create", "serviceaccount", "privileged")
    scene.kubectl("create", "secret", "generic", "login", "--from-literal=a=b")
    return scene


def backup(item):
    """As a backup tool keeps it, without what ties it to one cluster."""
    kept = ("name", "labels", "annotations")
    return item | {"metadata": {k: v for k, v in item["metadata"].items() if k in kept}}


def deployment(site, name):
    return site.eventually(lambda: site.kubectl.get("deploy", "-l", f"kubefit.dev/model={name}"))[0]


def delete(site, name):
    site.kubectl("delete", "md", name)
    children = "deployments,services", "-l", f"kubefit.dev/model={name}"
    site.eventually(lambda: not site.kubectl.get(*children))


@pytest.mark.parametrize("name", ["edited", "restored"])
def test_what_is_removed_from_the_spec_leaves_the_pods(site, name):
    def template():
        return json.dumps(deployment(site, name)["spec"]["template"])

    full = site.weightless(name, "llama-1b", "restore", replicas=0, **EXTRAS)
    site.kubectl.apply(full)
    assert all(word in template() for word in ("privileged", "api-keys", "login"))
    if name == "restored":
        saved = backup(deployment(site, name))
        delete(site, name)
        site.kubectl("create", "-f", "-", stdin=json.dumps(saved))
        site.kubectl.apply(full)
        site.condition(name, "Ready", "ScaledToZero")

    site.kubectl.apply(site.weightless(name, "llama-1b", "restore", replicas=0))

    site.condition(name, "Planned", "Fits")
    assert [word for word in ("privileged", "api-keys", "login") if word in template()] == []


def test_weights_stay_pinned_through_a_deletion_and_a_restore(site, tmp_path):
    file = weightless.make("llama-1b", tmp_path)
    model = site.weightless("pinned", "llama-1b", "restore", replicas=0)
    model["spec"]["model"] = site.files.add(file.rename(tmp_path / "pinned.gguf"))
    site.kubectl.apply(model)
    site.condition("pinned", "Planned", "Fits")
    saved = backup(site.kubectl.get("md", "pinned"))
    os.utime(tmp_path / "pinned.gguf", (0, 0))  # which gives it another ETag

    site.kubectl("delete", "deployment", "pinned")
    site.condition("pinned", "Planned", "SourceError", "has changed since it was planned")

    delete(site, "pinned")
    site.kubectl("apply", "-f", "-", stdin=json.dumps(saved))
    site.condition("pinned", "Planned", "SourceError", "has changed since it was planned")

    site.kubectl("annotate", "md", "pinned", "kubefit.dev/refresh=1")
    site.condition("pinned", "Planned", "Fits")
    assert site.status("pinned")["pin"]["files"] != saved["status"]["pin"]["files"]
    assert {"Pinned", "WeightsChanged"} <= site.reasons("pinned")
