"""What checkpoints and offloading save a model that cannot be cut back, counted in tokens."""

import pytest

from tests.server.engine.simulated import CONTROL, STATE_BYTES, Engine

pytestmark = pytest.mark.parametrize("kind", ["window", "recurrent"])

SYSTEM = [CONTROL, *[7] * 299]


def message(token, length=40):
    return [CONTROL, *[token] * (length - 1)]


def asking(*messages):
    return [token for each in messages for token in each] + message(8, 4)


def test_a_system_prompt_is_computed_once(kind):
    engine = Engine(kind)
    costs = [engine.cost(asking(SYSTEM, message(n)), answer=50)[0] for n in range(10, 30)]
    assert costs == [344] + [44] * 19


def test_a_prefix_that_ends_within_a_message_is_computed_twice_at_most(kind):
    engine = Engine(kind, size=5000)
    costs = [engine.cost([7] * 300 + [n] * 400)[0] for n in range(10, 15)]
    assert costs == [700, 700, 400, 400, 400]


def test_a_second_question_on_a_long_document_starts_near_its_end(kind):
    engine = Engine(kind, size=5000)
    engine.cost([7] * 2000 + [10] * 100, answer=50)
    assert engine.cost([7] * 2000 + [11] * 100)[0] == 256


def test_choices_share_their_prompt(kind):
    engine = Engine(kind, concurrency=8)
    assert engine.cost(*[[7] * 500] * 8, answer=20)[0] == 500 + 7


def test_a_follow_up_whose_answer_is_written_differently_starts_near_there(kind):
    engine = Engine(kind, concurrency=1)
    engine.cost(asking(SYSTEM, message(10)), answer=100)
    turn = asking(SYSTEM, message(10), message(8, 4) + [11] * 36, message(12))
    assert engine.cost(turn)[0] == 1 + 80


@pytest.mark.parametrize("dropped", [2, 8])
def test_an_opening_that_history_drops_is_allowed_for_once_it_has_been_seen(kind, dropped):
    engine = Engine(kind, concurrency=1)
    history, costs = [SYSTEM, message(10, 100)], []
    for n in range(11, 15):
        costs.append(engine.cost(asking(*history) + [9] * dropped, answer=100)[0])
        history += [message(8, 4) + [n] * 20, message(n, 76)]
    assert costs[1] <= 204 + dropped
    assert costs[2:] == [100 + dropped] * 2


@pytest.mark.parametrize("rewritten", [False, True])
def test_conversations_that_outnumber_the_sequences_are_offloaded(kind, rewritten):
    engine = Engine(kind, size=2000, concurrency=2)
    prompts = [asking(SYSTEM, message(n, 100)) for n in range(10, 20)]
    _, requests = engine.cost(*prompts, answer=30)
    histories = prompts if rewritten else [request.tokens for request in requests]
    cost, _ = engine.cost(*[[*history, *message(9)] for history in histories])
    assert cost == 10 * (40 + 1)


def test_a_preempted_request_computes_nothing_again(kind):
    engine = Engine(kind, size=300)
    cost, _ = engine.cost(*[[n] * 20 for n in range(10, 14)], answer=200)
    assert engine.preemptions and cost == 4 * 20


def test_a_popular_checkpoint_outlasts_the_conversations_on_it(kind):
    engine = Engine(kind, size=2000, concurrency=2, store=3 * STATE_BYTES)
    prompts = [asking(SYSTEM, message(n, 100)) for n in range(10, 30)]
    assert engine.cost(*prompts, answer=10)[0] == 300 + 20 * 104


def test_little_is_saved_while_nobody_comes_back_and_all_again_once_they_do(kind):
    engine = Engine(kind, concurrency=1)
    engine.cost(*[[n] * 50 for n in range(100, 200)])
    engine.cells.saves = 0
    engine.cost(*[[n] * 50 for n in range(200, 280)])
    assert engine.cells.saves == 2 * 80 // 8
    engine.cost(*[[300] * 50] * 2)
    engine.cells.saves = 0
    engine.cost(*[[n] * 50 for n in range(400, 410)])
    assert engine.cells.saves == 2 * 10
