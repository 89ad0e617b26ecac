"""What kopf's lists and watches leave in a mirror."""

import asyncio
import time

import pytest
from kubernetes.aio.config import new_client_from_config

from dev import api_server
from dev.serving import eventually
from kubefit_core.cluster import api, watch
from kubefit_core.cluster.mirror import Mirror
from kubefit_core.errors import KubefitError

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "RETRY_SECONDS", 0.05)
    return api_server.ApiServer(tmp_path / "kubeconfig")


def while_following(cluster, mirrors, steps, on_request=lambda request: None):
    sessions = []

    class Tapped(watch.Watcher):
        async def _login(self, **_):
            login = await super()._login()
            sessions.append(login.aiohttp_session)
            return login

        async def _send(self, request, send):
            on_request(request)
            return await super()._send(request, send)

    async def follow():
        async with await new_client_from_config(str(cluster.kubeconfig)) as connection:
            watcher = Tapped(api.Api(connection), mirrors, asyncio.get_running_loop().call_soon)
            tasks = [
                asyncio.create_task(each) for each in (asyncio.to_thread(steps), watcher.run())
            ]
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()

    async def close():
        for session in sessions:  # which kopf leaves open when it is cancelled
            await session.close()

    asyncio.run(follow())
    asyncio.run(close())


def test_deleted_pods_are_not_remembered_for_ever(cluster, monkeypatch):
    monkeypatch.setattr(watch, "_REMEMBER_DELETED_SECONDS", 0.05)
    mirror, gone = Mirror(api.PODS), api_server.pod("gone", "chat", "")
    cluster.put("default", gone)

    def steps():
        eventually(lambda: len(mirror))
        cluster.put("default", gone, event="DELETED")
        eventually(lambda: not mirror._versions)

    while_following(cluster, [mirror], steps)


def test_a_namespace_whose_watches_are_cut_short_is_watched_like_the_rest(cluster):
    cut = []

    def cut_short(request):
        if "watch" in request.url.query and "/busy/" in request.url.path and len(cut) < 200:
            cut.append(request.url.path)
            request.url = request.url.update_query(timeoutSeconds="0")

    mirror = Mirror(api.PODS, ["busy", "calm"])

    def steps():
        eventually(lambda: len(cut) == 200)
        cluster.put("busy", api_server.pod("new", "chat", ""))
        eventually(lambda: len(mirror))

    while_following(cluster, [mirror], steps, cut_short)


def test_a_kind_is_listed_once_and_after_a_break_even_an_empty_list_is_noticed(cluster):
    mirror, last, asked = Mirror(api.PODS), api_server.pod("last", "chat", ""), []
    cluster.put("default", last)

    def steps():
        eventually(lambda: "watch" in asked)
        assert (asked, len(mirror)) == (["list", "watch"], 1)
        cluster.away = True
        cluster.put("default", last, event="DELETED")
        cluster.away = False
        eventually(lambda: not len(mirror))

    def record(request):
        if request.url.name == "pods":
            asked.append("watch" if "watch" in request.url.query else "list")

    while_following(cluster, [mirror], steps, record)


def test_a_kind_that_the_cluster_lacks_counts_as_listed(cluster):
    mirrors = [Mirror(api.RESOURCE_SLICES), Mirror(api.MODELS)]
    while_following(
        cluster, mirrors, lambda: eventually(lambda: all(m.listed.is_set() for m in mirrors))
    )


def test_a_kind_that_cannot_be_listed_is_named(cluster):
    cluster.away = True
    with pytest.raises(KubefitError, match=r"Cannot list pods .* RBAC"):
        while_following(cluster, [Mirror(api.PODS)], lambda: time.sleep(1))
