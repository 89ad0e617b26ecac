"""Plans to Jobs, Deployments and Services."""

import json
import re

from hypothesis import given
from hypothesis import strategies as st
from kubernetes.utils import parse_quantity

from kubefit_core import pod
from kubefit_core.cluster.names import ID, Owner
from kubefit_core.planning_job import PlanRequest
from kubefit_operator.hardware.offers import Inventory
from kubefit_operator.manifests import job, scheduling, server, template
from kubefit_operator.records.pins import Pin
from kubefit_operator.records.stored import PlanInputs, Stored
from kubefit_operator.settings import OperatorSettings
from tests.operator import machines as m
from tests.operator.builders import OWNER, offered, spec, stored

L4 = m.whole("l4", "L4", 2)


def pod_of(plan):
    return server.server_template(OWNER, plan, OperatorSettings())


def env_of(pod_template):
    return {v["name"]: v["value"] for v in pod_template["spec"]["containers"][0]["env"]}


def job_for(*nodes, refresh="", **fields):
    return job.planning_job(
        OWNER, spec(**fields), offered(*nodes).offers, None, refresh, OperatorSettings()
    )


def test_a_pod_asks_for_what_was_planned():
    [container] = pod_of(stored(L4, units=[2]))["spec"]["containers"]
    limits = {"memory": "1536Mi", m.GPU: "2"}
    requests = limits | {"cpu": "250m", "ephemeral-storage": "4000000123"}
    assert container["resources"] == {"limits": limits, "requests": requests}
    assert container["image"] == OperatorSettings().cuda_image


def test_affinity_requires_any_offer_and_prefers_the_smallest():
    affinity = pod_of(stored(m.whole("h", "H100"), m.whole("t", "T4"), L4))["spec"]["affinity"]
    required, preferred = affinity["nodeAffinity"].values()
    assert [p["preference"] for p in preferred] == required["nodeSelectorTerms"]
    weights = {p["preference"]["matchExpressions"][0]["values"][0]: p["weight"] for p in preferred}
    assert weights["Tesla-T4"] > weights["NVIDIA-L4"] > weights["NVIDIA-H100-80GB-HBM3"]


def test_pools_are_preferred_in_their_declared_order():
    pools = [{"product": name, "nodeSelector": {"pool": name}} for name in ("H100", "T4")]
    targets = stored(settings={"gpuPools": pools}).targets
    assert [target.offer.gpus[0].product for target in targets] == ["H100", "T4"]


def test_replicas_are_not_part_of_the_pod():
    assert pod_of(stored(L4, replicas=5)) == pod_of(stored(L4))


def test_a_stored_plan_gives_the_same_deployment_again():
    plan = stored(L4, chatTemplate="{{ $x }}", pod={"env": [{"name": "A", "value": ""}]})
    deployment = server.deployment(OWNER, plan, pod_of(plan), 1, 0)
    again = Stored.on(deployment)
    assert server.deployment(OWNER, again, pod_of(again), 1, 0) == deployment
    assert Stored.on({"metadata": {"annotations": {"kubefit.dev/plan": '{"plans": 1}'}}}) is None


@given(st.text('$(){}\\"u0A', min_size=1))
def test_no_text_of_a_spec_can_be_expanded(text):
    value = env_of(pod_of(stored(L4, chatTemplate=text)))[pod.SPEC_ENV]
    assert "$" not in value
    assert json.loads(value)["chatTemplate"] == text


def test_a_users_labels_cannot_replace_ours():
    labels = pod_of(stored(L4, pod={"labels": {ID: "mine", "team": "a"}}))["metadata"]["labels"]
    assert (labels[ID], labels["team"]) == (OWNER.id, "a")


def test_a_jobs_pod_never_joins_the_service():
    selector = server.service(OWNER)["spec"]["selector"].items()
    assert selector <= pod_of(stored(L4))["metadata"]["labels"].items()
    assert not selector <= job_for(L4)["spec"]["template"]["metadata"]["labels"].items()


def test_a_job_is_named_by_its_inputs():
    same = [job_for(L4), job_for(L4, replicas=3, aliases=["x"])]
    other = [job_for(L4, context=512), job_for(L4, refresh="1"), job_for(m.whole("t", "T4"))]
    assert len({each["metadata"]["name"] for each in same + other}) == 1 + len(other)
    asked = env_of(other[0]["spec"]["template"])[pod.PLAN_REQUEST_ENV]
    assert PlanRequest.model_validate_json(asked).spec == spec(context=512)


def test_files_stay_pinned_until_the_source_changes():
    plan = stored(L4)
    assert (
        Pin.of(plan).files_for(PlanInputs.of(spec(context=512), "", OperatorSettings()))
        == plan.plan.files
    )
    assert Pin.of(plan).files_for(PlanInputs.of(spec(), "again", OperatorSettings())) is None
    assert (
        Pin.of(plan).files_for(PlanInputs.of(spec(model="hf://a/b"), "", OperatorSettings()))
        is None
    )


def test_the_runtime_class_is_nvidia_if_it_exists_unless_values_say_otherwise():
    def chosen(value, existing, running=False):
        cluster = Inventory({}, runtime_classes=frozenset(existing))
        plan = stored(L4).with_runtime_class(
            OperatorSettings(runtime_class_name=value), cluster, running=running
        )
        return pod_of(plan)["spec"].get("runtimeClassName")

    assert chosen("auto", ["nvidia"]) == "nvidia"
    assert chosen("auto", ["gvisor"]) is None
    assert chosen("auto", ["nvidia"], running=True) is None
    assert chosen("", ["nvidia"]) is None
    assert chosen("kata", [], running=True) == "kata"


def test_under_dra_a_claim_takes_the_place_of_a_resource():
    plan = stored(m.node("n"), m.resource_slice("n", m.device("NVIDIA L4", "23034Mi")))
    fields, claim = pod_of(plan)["spec"], scheduling.claim_template(OWNER, plan)
    assert fields["resourceClaims"][0]["resourceClaimTemplateName"] == claim["metadata"]["name"]
    assert fields["containers"][0]["resources"]["limits"].keys() == {"memory"}


@given(st.integers(0, 1 << 42), st.integers(0, 40))
def test_a_quantity_is_exact(count, shift):
    assert parse_quantity(template.quantity(count >> shift << shift)) == count >> shift << shift


LABEL = st.from_regex("[a0]([-a0]{0,80}[a0])?", fullmatch=True)


@given(st.lists(st.lists(LABEL, min_size=1, max_size=3).map(".".join), min_size=2, unique=True))
def test_any_names_give_valid_and_distinct_children(names):
    owners = [Owner("team", name, "uid") for name in names]
    assert len({owner.child_name for owner in owners}) == len(names)
    for owner in owners:
        for name in (owner.child_name, owner.name_with("plan-0123456789ab")):
            assert re.fullmatch("[a-z]([-a-z0-9]{0,61}[a-z0-9])?", name)
        assert max(map(len, owner.marks("server")["labels"].values())) <= 63


def test_only_what_was_made_for_a_model_is_its_own():
    ours = OWNER.metadata("qwen", "server")
    anothers = Owner("team", "other", "uid-2").metadata("qwen", "server")
    assert OWNER.owns({"metadata": ours})
    assert OWNER.owns({"metadata": {"labels": ours["labels"]}})
    assert not OWNER.owns({"metadata": {}})
    assert not OWNER.owns({"metadata": anothers | {"labels": ours["labels"]}})
