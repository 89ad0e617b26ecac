"""On a device that really computes, answers from candidates are those from whole rows."""

from array import array
from collections import defaultdict
from ctypes import c_char_p, c_size_t, c_void_p
from functools import cache
from itertools import count

import numpy as np
import pytest

from dev import rpc, tiny
from dev.gpu_check.plans import divided
from kubefit_core.llama import candidates, library
from kubefit_core.llama.load import load
from kubefit_core.llama.runner import Run, Runner
from kubefit_core.offer import Gpu
from kubefit_core.spec import ModelSpec
from kubefit_core.units import GIB
from kubefit_server.engine import __main__ as engine
from kubefit_server.engine.generation import GenerationWorker
from kubefit_server.engine.messages import GenerateSequence, Sampling
from kubefit_server.engine.segments import Prompt, TextSegment
from kubefit_server.engine.step_cost import StepCost
from kubefit_server.engine.warmup import NO_CANDIDATES, warm_up
from tests.server.engine.test_main import Front, generate

pytestmark = pytest.mark.slow

CARD = Gpu(product="worker", total_bytes=GIB, compute_capability="8.9")
REQUESTS = [
    ({"temperature": 0}, None),
    ({}, None),
    ({"temperature": 0, "logit_bias": {65: 100}}, None),  # it repeats itself, and so is drafted
    ({"temperature": 3, "ignore_eos": True}, None),
    ({"top_k": 0}, None),
    ({"top_logprobs": 3, "presence_penalty": 1.5}, None),
    ({"repeat_penalty": 1.3, "frequency_penalty": 0.5}, None),
    ({}, r'start: /[a-m]{8}/ " and then " /[0-9]{30}/'),
]


@pytest.fixture(scope="module")
def device():
    """It is not registered, so that the rest of this process sees no GPU."""
    with rpc.Worker() as worker:
        add_server = rpc._backend_function("ggml_backend_rpc_add_server", c_void_p, c_char_p)
        get = library.function("ggml_backend_reg_dev_get", c_void_p, c_void_p, c_size_t)
        yield library.Device(get(add_server(worker.endpoint().encode()), 0))


@cache
def small_model(family, folder):
    path = tiny.make(family, folder, vocabulary=1500)
    return path, divided(ModelSpec(model=str(path), context=256, concurrency=len(REQUESTS)), [CARD])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("device")


@pytest.fixture(scope="module", params=["dense", "hybrid", "recurrent"])
def on_device(request, device, folder):
    path, plan = small_model(request.param, folder)
    with load(path, plan, [device]) as loaded:
        yield Runner(loaded), plan


def worker(runner, plan):
    runner.clear()
    cost = StepCost({1: 0.01, 512: 0.02}, 64, on_gpu=True)
    cost.record = lambda *_: None  # timings would compose other batches each time
    return GenerationWorker(runner, plan, cost)


def answers(runner, plan):
    work, events, picked_steps = worker(runner, plan), defaultdict(list), 0
    for id, (settings, grammar) in enumerate(REQUESTS):
        prompt = Prompt([TextSegment(array("i", range(40 + id, 50 + 2 * id)).tobytes())])
        work.add(GenerateSequence(id, prompt, 24, Sampling(seed=id, **settings), grammar))
    while work.busy:
        for event in work.schedule() + work.run():
            events[event.id].append(event)
        picked_steps += runner.candidates([0]) is not None
    return events, picked_steps


def test_every_kind_of_request_gets_the_same_tokens_and_logprobs(on_device, monkeypatch):
    from_candidates, picked_steps = answers(*on_device)
    assert picked_steps > 10
    assert all(events[-1].finish for events in from_candidates.values())
    monkeypatch.setattr(candidates, "_FEWEST_OUTPUTS", 1000)
    assert answers(*on_device) == (from_candidates, 0)


@pytest.mark.parametrize(
    ("lengths", "outputs"),
    [([2] * 4, [2] * 4), ([3, 1, 2, 1], [2, 1, 1, 1]), ([1, 1, 1, 1, 9], [1, 1, 1, 1, 0])],
    ids=["equal", "unequal", "prefill"],
)
def test_candidates_and_rows_read_later_are_the_batchs_own(
    on_device, monkeypatch, lengths, outputs
):
    runner, _ = on_device
    runs = [Run(n, 0, range(50 + n, 50 + n + lengths[n]), outputs[n]) for n in range(len(lengths))]

    def compute(**how):
        runner.clear()
        ends = zip(runner.process(runs, **how), outputs, strict=True)
        indexes = [end - back for end, wanted in ends for back in range(wanted)]
        return runner.candidates(indexes), np.array([runner.logits(n) for n in indexes])

    monkeypatch.setattr(candidates, "_ROWS_AT_ONCE", 4)
    picked, rows = compute()
    assert np.array_equal(rows, compute(with_candidates=False)[1])
    if len(set(lengths)) == 1:
        known = np.isfinite(picked.floors)
        assert known.sum() == len(rows) - 2  # two are lent
        tokens, logits, floors = (each[known] for each in picked)
        assert np.array_equal(logits, np.take_along_axis(rows[known], tokens, axis=1))
        assert np.array_equal(np.sort(logits), np.sort(rows[known])[:, -candidates.CANDIDATES :])
        assert np.array_equal(floors, logits.min(axis=1))


def computes_only_once(compute):
    """As if a captured graph did nothing when it is replayed. The full batch comes first."""
    calls = count()
    return lambda *arguments: compute(*arguments) if next(calls) < 2 else 0


def copies_late(queue):
    """As if the card had overwritten the first row before it was copied."""

    def broken(picker, graph, tensor, host):
        queue(picker, graph, tensor, host)
        candidates._read(tensor, host, 0, picker._row_bytes)

    return broken


@pytest.mark.parametrize(
    ("owner", "name", "breaking"),
    [
        (candidates, "_compute", None),
        (candidates, "_compute", computes_only_once),
        (candidates, "_supports", lambda _: lambda *_: False),
        (candidates.CandidatePicker, "_queue", copies_late),
    ],
    ids=["sound", "stale", "unsupported", "late"],
)
def test_the_warm_up_turns_off_candidates_that_are_wrong(
    device, folder, monkeypatch, capsys, owner, name, breaking
):
    if breaking:
        monkeypatch.setattr(owner, name, breaking(getattr(owner, name)))
    path, plan = small_model("dense", folder)
    with load(path, plan, [device]) as loaded:
        warm_up(runner := Runner(loaded), plan)
        runner.process([Run(0, 0, range(65, 73), 8)])
        assert (runner.candidates([0]) is None) == bool(breaking)
    assert capsys.readouterr().err.count(NO_CANDIDATES) == bool(breaking)


def test_a_token_is_reported_while_the_card_computes_the_next(on_device, monkeypatch):
    runner, plan = on_device
    front, wait = Front(generate(1, 3)), runner.wait
    monkeypatch.setattr(engine, "_REPORT_SECONDS", 0)
    monkeypatch.setattr(runner, "wait", lambda: front.reports.append("wait") or wait())
    with pytest.raises(SystemExit):
        engine.serve(front, worker(runner, plan))
    assert front.reports == ["S1", "", "wait", "T1", "wait", "T1", "wait", "T1"]
