"""What a namespace may hold."""

from unittest.mock import Mock

from hypothesis import given, settings
from hypothesis import strategies as st

from kubefit_core.http.errors import ApiError
from kubefit_core.units import MIB
from kubefit_gateway.memory_budget import REQUEST_BYTES, NamespaceBudget
from kubefit_gateway.request import GatewayRequest


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(1, 600))))
def test_two_namespaces_cannot_crowd_out_a_third(asked):
    budget = NamespaceBudget(1000)
    for namespace, count in asked:
        if count <= budget.room_for(namespace, b"", 0):
            budget.take(namespace, count)
    assert budget.room("c") >= 125


def arrive(budget, size, model=None, caller=b"key"):
    """Reads a body of that size, and gives it to the model. Returns whether there was room."""
    request = GatewayRequest("team", "/", Mock(), budget, Mock(), Mock(), caller=caller)
    request.declared_bytes = size
    try:
        request.reserve(REQUEST_BYTES + size)
        if model:
            request.assign(model)
    except ApiError:
        request.release(request.reserved_bytes)
        return False
    return True


def test_large_bodies_leave_room_for_small_ones_while_they_arrive_and_while_they_wait():
    budget, model = NamespaceBudget(), Mock(reserved_bytes=0)
    for destination in (model, None):
        while arrive(budget, MIB - REQUEST_BYTES, destination):
            pass
    assert all(arrive(budget, 100, model) for _ in range(10))


def test_one_keys_flood_leaves_room_for_another_key():
    budget, model = NamespaceBudget(), Mock(reserved_bytes=0)
    while arrive(budget, 100, model):
        pass
    assert arrive(budget, 100, model, caller=b"other")
