"""The real loop and poller, against pods that answer what their authors please."""

import asyncio
import json
import time
from collections import Counter

import pytest
from aiohttp import web

from kubefit_operator.autoscale import loop, poller, replicas
from kubefit_operator.autoscale.model import ScaledModel
from kubefit_operator.autoscale.sharing import turns
from kubefit_operator.autoscale.snapshot import ModelSnapshot, PlacedPod, ScalingRules
from kubefit_operator.clock import Clock

ODD, IDLE = "127.0.0.1", "127.0.0.2"
AT_REST = {"running": 0, "waiting": 0, "ended": 1, "idleSeconds": 3600}


def serving_at(address):
    pod = PlacedPod(address, "node", True, Counter(), address)
    rules = ScalingRules(min_replicas=0, max_replicas=4, idle_seconds=600, concurrency=8)
    return ScaledModel(
        ModelSnapshot(rules, Counter(), frozenset(), placed=(pod,), newest_is_ready=True),
        replicas=1,
    )


def run_beside_an_idle_model(monkeypatch, odd_answer, break_it=lambda model: None):
    """Until the idle model, of the same namespace, has gone to sleep. Returns the odd one."""
    monkeypatch.setattr(loop, "_TICK_SECONDS", 0.01)
    monkeypatch.setattr(replicas, "POLL_SECONDS", 0.01)
    odd, idle, asked = serving_at(ODD), serving_at(IDLE), Counter()

    async def activity(request):
        asked[request.url.host] += 1
        if request.url.host == ODD:
            return web.Response(text=odd_answer)
        # It is silent at first, so that the odd answer has been acted on before it may sleep.
        return web.json_response(AT_REST if asked[IDLE] > 4 else {})

    async def main():
        app = web.Application()
        app.router.add_get("/activity", activity)
        await (runner := web.AppRunner(app)).setup()
        await web.TCPSite(runner, ODD, 0).start()
        port = runner.addresses[0][1]
        await web.TCPSite(runner, IDLE, port).start()
        monkeypatch.setattr(poller, "PORT", port)

        scaling = loop.ScalingLoop(60, Clock(), None, lambda _: None)
        scaling.update(("team", "odd"), odd, time.monotonic())
        scaling.update(("team", "idle"), idle, time.monotonic())
        break_it(odd)
        running = asyncio.create_task(scaling.run())
        try:
            async with asyncio.timeout(20):
                while idle.replicas and not running.done():
                    await asyncio.sleep(0.01)
            assert not running.done(), running.exception()
        finally:
            running.cancel()
            await runner.cleanup()

    asyncio.run(main())
    return odd


@pytest.mark.parametrize(
    "answer",
    [
        json.dumps(AT_REST | {"running": 10**400}),
        json.dumps(AT_REST | {"waiting": 10**400}),
        json.dumps(AT_REST | {"idleSeconds": float("inf")}),
        "[" * 1000,
    ],
    ids=["running", "waiting", "idleSeconds", "nested"],
)
def test_an_absurd_answer_counts_as_none(monkeypatch, answer):
    assert run_beside_an_idle_model(monkeypatch, answer).replicas == 1


def test_a_fault_in_one_models_policy_stops_no_other(monkeypatch, caplog):
    def break_it(model):
        model.readings = None

    run_beside_an_idle_model(monkeypatch, json.dumps(AT_REST), break_it)
    assert "Could not scale team/odd" in caplog.text


def test_a_fault_in_the_turns_holds_nobody(monkeypatch):
    def break_it(model):
        model.is_held_back = True
        monkeypatch.setattr(turns, "share", lambda *_: 1 / 0)

    assert not run_beside_an_idle_model(monkeypatch, "", break_it).is_held_back
