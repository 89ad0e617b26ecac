"""What offloading saves an ordinary model, counted in tokens."""

from tests.server.engine.simulated import STATE_BYTES, Engine


def rotate(engine, prompts, turns):
    """The cost of each round of turns, of which each adds 10 tokens to its conversation."""
    costs = []
    for _ in range(turns):
        cost, requests = engine.cost(*prompts, answer=5)
        prompts = [[*request.tokens, *[9] * 10] for request in requests]
        costs.append(cost)
    return costs


def test_conversations_that_outgrow_the_cache_compute_only_what_is_new():
    prompts = [[n] * 300 for n in range(10, 20)]
    assert rotate(Engine("offloading", concurrency=2), prompts, 3) == [3000, 110, 110]
    assert rotate(Engine("dense", concurrency=2), prompts, 2)[1] > 3000


def test_conversations_that_outnumber_the_sequences_do_too():
    prompts = [[n] * 300 for n in range(10, 30)]
    assert rotate(Engine("offloading", size=10_000), prompts, 3) == [6000, 220, 220]


def test_a_long_shared_prompt_is_neither_copied_nor_held_twice():
    engine = Engine("offloading", size=2000, store=3000)
    prompts = [[7] * 1000 + [n] * 150 for n in range(10, 22)]
    assert rotate(engine, prompts, 3) == [1000 + 12 * 150, 12 * 11, 12 * 11]
    assert engine.cells.saves and max(each.size for each in engine.cells.saved) < 300


def test_a_document_is_copied_once_for_all_its_questions():
    engine = Engine("offloading", concurrency=1)
    for question in range(50, 54):
        cost, _ = engine.cost(*[[n] * 400 + [question] * 20 for n in range(10, 16)])
        assert cost == 6 * (420 if question == 50 else 20)
    assert engine.cells.saves == 6


def test_a_preempted_request_computes_nothing_again():
    engine = Engine("offloading", size=600)
    cost, _ = engine.cost(*[[n] * 20 for n in range(10, 14)], answer=400)
    assert engine.preemptions and cost == 4 * 20


def test_little_is_copied_while_nobody_comes_back_and_all_again_once_they_do():
    engine = Engine("offloading", concurrency=1)
    engine.cost(*[[n] * 200 for n in range(100, 200)])
    engine.cells.saves = 0
    engine.cost(*[[n] * 200 for n in range(200, 280)])
    assert engine.cells.saves == 80 // 8
    assert rotate(engine, [[n] * 200 for n in range(10, 26)], 7)[-1] == 16 * 11


def test_a_rotation_that_outgrows_the_host_store_too_still_gains():
    engine = Engine("offloading", concurrency=1, store=10 * (STATE_BYTES + 300))
    costs = rotate(engine, [[n] * 200 for n in range(10, 30)], 10)
    plain = rotate(Engine("dense", concurrency=1), [[n] * 200 for n in range(10, 30)], 10)
    assert sum(costs[5:]) < 0.8 * sum(plain[5:])
