"""The exchange by which a pod shows that it has a key."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubefit_core.http.errors import ApiError
from kubefit_core.http.key_exchange import Initiator, Responder

seeded = settings(derandomize=True, deadline=None, max_examples=30)
keys = st.binary(min_size=1, max_size=2)


def exchange(key, responder, address="team/chat"):
    question = Initiator(key, address)
    return question.token(responder.answer(question.point))


@seeded
@given(keys, st.lists(keys, max_size=4))
def test_a_token_comes_only_for_a_key_that_the_pod_has_and_stands_for_that_key(other, own):
    responder = Responder("team/chat")
    tokens = responder.update(own)
    assert [tokens[exchange(key, responder).encode()] for key in own] == own
    assert bool(exchange(other, responder)) == (other in own)


def test_nothing_that_a_pod_sees_is_decided_by_the_key_alone():
    assert Initiator(b"key", "team/chat").point != Initiator(b"key", "team/chat").point
    replicas = Responder("team/chat"), Responder("team/chat")
    for replica in replicas:
        replica.update([b"key"])
    assert len({None, *(exchange(b"key", replica) for replica in replicas)}) == 3


def test_the_answer_of_another_model_that_has_the_key_is_no_match():
    responder = Responder("admins/chat")
    responder.update([b"key"])
    assert exchange(b"key", responder, "admins/chat")
    assert not exchange(b"key", responder, "team/chat")


@pytest.mark.parametrize("point", [b"", b"\1" * 31, bytes(32), b"\1" + bytes(31), b"\xff" * 32])
def test_neither_side_takes_a_malformed_point_or_one_of_small_order(point):
    with pytest.raises(ValueError, match="not a point"):
        Initiator(b"key", "team/chat").token(point)
    with pytest.raises(ApiError, match="not a point"):
        Responder("team/chat").answer(point.hex())
