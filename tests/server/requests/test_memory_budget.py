"""The queue's memory, with the engine's events handed in directly."""

import asyncio
from unittest.mock import Mock

import pytest

from kubefit_core.http.errors import ApiError
from kubefit_server.engine.messages import EmbedSequence, Token
from kubefit_server.requests.context import RequestContext
from kubefit_server.requests.memory_budget import MemoryBudget, MemoryLease
from kubefit_server.requests.stream import AnswerStream


def test_new_requests_leave_room_for_answers_and_are_told_whether_to_retry():
    budget = MemoryBudget(1000)
    first = MemoryLease(budget)
    first.take(700)
    for count, status in ((100, 429), (800, 413)):
        with pytest.raises(ApiError) as refusal:
            MemoryLease(budget).take(count)
        assert refusal.value.status == status
    first.close()
    assert budget.used == 0


def test_a_client_that_stops_reading_is_the_one_to_lose_its_answer():
    async def scene():
        budget, deliveries = MemoryBudget(100_000), {}
        engine = Mock(submit=lambda order, deliver: deliveries.update({order.id: deliver}))
        engine.cancel = lambda id: deliveries.pop(id, None)
        stalled, reading = (
            AnswerStream(engine, RequestContext(MemoryLease(budget)), Mock()) for _ in range(2)
        )
        stalled.submit(EmbedSequence(0, b""))
        reading.submit(EmbedSequence(1, b""))
        for _ in range(1000):
            for id, deliver in list(deliveries.items()):
                deliver(Token(id, 0, b"a", False))
            assert len(await reading.next_events()) == 1
            assert budget.used <= budget.size
        assert (list(deliveries), budget.used) == ([1], 0)
        with pytest.raises(ApiError, match="unread answer"):
            await stalled.next_events()

    asyncio.run(scene())
