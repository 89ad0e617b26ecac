"""How gateways come to have one seed. tests/cluster has them do so through the API server."""

import asyncio
import copy
from types import SimpleNamespace

from kubefit_core.cluster.api import KubernetesError
from kubefit_gateway.auth import pseudonyms
from kubefit_gateway.auth.pseudonyms import Seed


class OneSecret:
    """Stands in for the API server."""

    def __init__(self, *, writable=True):
        self.secret, self.writable = {}, writable

    async def request(self, method, path, body=None):
        if method == "PUT":
            if not self.writable:
                raise KubernetesError(403, "forbidden")
            self.secret = body
        return copy.deepcopy(self.secret)


def share(monkeypatch, seed, cluster, rounds=1):
    """Lets the seed visit the Secret so many times, and returns how long it waits after each."""
    waits = []

    async def sleep(seconds):
        waits.append(seconds)
        if len(waits) == rounds:
            raise asyncio.CancelledError

    async def run():
        await asyncio.wait([asyncio.create_task(seed.share(cluster, "system/seed"))])

    monkeypatch.setattr(pseudonyms, "asyncio", SimpleNamespace(sleep=sleep))
    asyncio.run(run())
    return waits


def test_a_secret_that_is_emptied_gets_the_same_seed_back(monkeypatch):
    cluster, first, second, later = OneSecret(), Seed(), Seed(), Seed()
    share(monkeypatch, first, cluster)
    share(monkeypatch, second, cluster)
    caller = first.caller(b"key")

    cluster.secret = {}
    for seed in (second, first, later):
        share(monkeypatch, seed, cluster)
        assert seed.caller(b"key") == caller


def test_a_secret_that_may_not_be_written_is_tried_ever_less_often(monkeypatch, caplog):
    seed = Seed()
    waits = share(monkeypatch, seed, OneSecret(writable=False), rounds=7)
    assert waits == [2, 4, 8, 16, 32, 60, 60]
    assert "put a random `seed` in it" in caplog.text
    assert seed.caller(b"key") != seed.caller(b"another key")


def test_a_seed_that_someone_else_put_there_is_only_read(monkeypatch):
    cluster, seeds = OneSecret(writable=False), (Seed(), Seed())
    cluster.secret = {"data": {"seed": "c2VlZHMh" * 20}}
    assert [share(monkeypatch, seed, cluster) for seed in seeds] == [[60], [60]]
    assert seeds[0].caller(b"key") == seeds[1].caller(b"key")
