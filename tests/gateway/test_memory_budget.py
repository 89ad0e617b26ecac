"""What a namespace may hold."""

from hypothesis import given, settings
from hypothesis import strategies as st

from kubefit_gateway.memory_budget import NamespaceBudget


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.sampled_from("ab"), st.integers(1, 600))))
def test_two_namespaces_cannot_crowd_out_a_third(asked):
    budget = NamespaceBudget(1000)
    for namespace, count in asked:
        if count <= budget.room(namespace):
            budget.take(namespace, count)
    assert budget.room("c") >= 125
