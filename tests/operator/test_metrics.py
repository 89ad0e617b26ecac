import asyncio
from unittest.mock import AsyncMock

import pytest

from kubefit_core.cluster import api
from kubefit_core.units import GIB, MIB
from kubefit_operator.clock import Clock
from kubefit_operator.cluster.cache import ClusterCache
from kubefit_operator.manifests.server import server_template
from kubefit_operator.metrics import OperatorMetrics
from kubefit_operator.reconcile import Reconciler
from kubefit_operator.settings import OperatorSettings
from kubefit_operator.state import Outcome
from tests.operator import builders as b
from tests.operator import machines as m

KEY = "team", "qwen"
MODEL = {"namespace": "team", "model": "qwen"}


def read(metrics, name, **labels):
    return metrics.registry.get_sample_value(f"kubefit_{name}", labels)


def test_every_card_of_known_size_is_offered_once():
    pool = {"product": "H100", "memory": "80Gi", "nodeSelector": {"pool": "h"}}
    empty = {"product": "T4", "nodeSelector": {"pool": "none"}}
    inventory = b.inventory(
        m.whole("a", "L4", 2),
        m.whole("b", "L4", cordoned=True),
        m.shared("sliced", "T4", 8, count=2),
        m.node("unknown", resources={m.GPU: 1}),
        m.node("pooled", {"pool": "h"}, {m.GPU: 4}),
        m.node("dra"),
        m.resource_slice("dra", m.device("NVIDIA L4", "23034Mi")),
    )
    offered = inventory.gpu_bytes_by_product(OperatorSettings(gpu_pools=[pool, empty]))
    assert offered == {"L4": 4 * 23034 * MIB, "T4": 2 * 15360 * MIB, "H100": 320 * GIB}


def test_memory_is_planned_on_the_cards_that_the_scheduler_chose():
    nodes = m.whole("small", "T4"), m.whole("large", "L4", 2)
    metrics, inventory = OperatorMetrics(), b.inventory(*nodes)
    metrics.offered = inventory.gpu_bytes_by_product(OperatorSettings())
    pods = b.pods(b.pod("a", node="large"), b.pod("b", node="large"), b.pod("waiting"))
    metrics.place(KEY, Outcome(b.stored(*nodes), pods, 3), inventory)
    assert read(metrics, "cluster_gpu_planned_bytes", product="L4") == 10 * GIB
    assert read(metrics, "cluster_gpu_planned_bytes", product="T4") == 0
    metrics.forget(KEY)
    assert read(metrics, "cluster_gpu_planned_bytes", product="L4") == 0


def test_a_model_with_no_pod_and_no_plan_is_visible_until_it_is_deleted():
    metrics = OperatorMetrics()
    refused = {"type": "Planned", "status": "False", "reason": "DoesNotFit"}
    found = {"conditions": [refused], "plan": {"fits": False, "reason": "too large"}}
    metrics.see(KEY, {"spec": {"replicas": 2}, "status": found})
    assert read(metrics, "model_condition", **MODEL, condition="Planned", reason="DoesNotFit") == 0
    assert read(metrics, "model_replicas_desired", **MODEL) == 2
    assert read(metrics, "model_planned_bytes", **MODEL, memory="host") is None
    asyncio.run(
        Reconciler(
            None, OperatorSettings(), ClusterCache(OperatorSettings()), metrics, print, Clock()
        ).reconcile(KEY)
    )
    assert read(metrics, "model_replicas_desired", **MODEL) is None


def test_a_failed_pass_is_counted_and_timed():
    metrics, cluster = (
        OperatorMetrics(),
        AsyncMock(**{"get.side_effect": api.KubernetesError(500, "down")}),
    )
    cache = ClusterCache(OperatorSettings())
    identity = {"namespace": "team", "name": "qwen", "uid": "1", "resourceVersion": "1"}
    cache.models.put({"metadata": identity})
    with pytest.raises(api.KubernetesError):
        asyncio.run(
            Reconciler(cluster, OperatorSettings(), cache, metrics, print, Clock()).reconcile(KEY)
        )
    assert read(metrics, "reconcile_errors_total") == 1
    assert read(metrics, "reconcile_duration_seconds_count") == 1


def test_a_replan_has_one_cause_and_a_first_or_kept_plan_has_none():
    node = m.whole("a", "L4")
    metrics, before = OperatorMetrics(), b.stored(node)
    metrics.count_replan(None, before)
    metrics.count_replan(before, b.stored(node, replicas=3))
    for cause, after in {
        "source": b.stored(node, model="hf://org/other", context=4096),
        "spec": b.stored(node, context=4096),
        "image": b.stored(node, settings={"image": "newer"}),
        "hardware": b.stored(node, m.whole("b", "T4")),
        "no_room": before.model_copy(update={"moves": 1}),
    }.items():
        assert read(metrics, "replans_total", cause=cause) == 0
        metrics.count_replan(before, after)
        assert read(metrics, "replans_total", cause=cause) == 1


def test_pods_ask_to_be_scraped_unless_the_model_or_the_chart_says_otherwise():
    def scrape(settings, **fields):
        template = server_template(b.OWNER, b.stored(m.whole("a", "L4"), **fields), settings)
        return template["metadata"]["annotations"].get("prometheus.io/scrape")

    assert scrape(OperatorSettings()) == "true"
    assert (
        scrape(OperatorSettings(), pod={"annotations": {"prometheus.io/scrape": "false"}})
        == "false"
    )
    assert scrape(OperatorSettings(scrape_annotations=False)) is None
