import random
from array import array

from hypothesis import given
from hypothesis import strategies as st

from kubefit_server.engine.speculation import Drafter, Odds, odds_by_scope
from kubefit_server.engine.step_cost import Pace

CPU = {1: 5.3, 2: 22, 4: 31, 8: 40, 16: 46, 512: 950}  # SmolLM2 on one core, in milliseconds
GPU = {1: 10, 2: 10, 4: 11, 8: 12, 16: 13, 512: 100}


def pace(milliseconds):
    return Pace({size: time / 1000 for size, time in milliseconds.items()})


def steps(prompt, answer, odds):
    """The steps that `answer` takes, and the guesses that they waste."""
    tokens, rest = array("i", prompt), list(answer)
    drafter, timing, count, wasted = Drafter(tokens, odds), pace(CPU), 0, 0
    while rest:
        draft = list(drafter.draft(timing.worth_guessing(1, drafter.chances(100))))
        while rest:
            tokens.append(rest.pop(0))
            drafter.follow()
            if draft[:1] != [tokens[-1]]:
                break
            del draft[0]
        count, wasted = count + 1, wasted + len(draft)
    return count, wasted


def test_an_edited_copy_takes_a_fraction_of_the_steps():
    text = random.Random(0).choices(range(5000), k=600)
    edited = [token if number % 100 else 1 for number, token in enumerate(text)]
    assert steps(text, edited, Odds())[0] < 600 / 3


def test_guessing_stops_where_matches_lead_nowhere_and_starts_again():
    odds, pick = Odds(), random.Random(0).choices
    steps([0], pick(range(8), k=4000), odds)
    assert steps([0], pick(range(8), k=1000), odds)[1] < 30
    text = pick(range(5000), k=600)
    assert steps(text, text, odds)[0] < 600 / 3


def test_the_answers_of_one_scope_do_not_change_the_speed_of_another():
    odds_of, pick = odds_by_scope(), random.Random(0).choices
    copied, text = pick(range(5000), k=600), pick(range(5000), k=60)
    steps(copied, copied, odds_of(b"a"))
    assert steps(text, text, odds_of(b"b")) == steps(text, text, Odds())
    assert steps(text, text, odds_of(b"a"))[0] < steps(text, text, Odds())[0]


@given(st.lists(st.sampled_from([0, 1, 256, 1 << 16]), min_size=2, max_size=60))
def test_a_draft_follows_an_earlier_occurrence_of_the_last_tokens(text):
    tokens = array("i", text[:1])
    drafter = Drafter(tokens, Odds())
    for token in text[1:]:
        tokens.append(token)
        drafter.follow()
        if draft := drafter.draft(len(drafter.chances(100))):
            assert (tokens[-3:] + draft).tobytes() in tokens.tobytes()


def test_the_pace_tells_a_gpu_from_a_cpu():
    gpu, cpu = pace(GPU), pace(CPU)
    assert (gpu.worth_guessing(1, [0.6, 0.4]), cpu.worth_guessing(1, [0.6, 0.4])) == (2, 0)
    assert [n for n in range(1, 32) if cpu.prefers_singly(n)] == [2, 3, 4, 5, 6]
    assert not any(map(gpu.prefers_singly, range(1, 32)))
    assert gpu.longest_step > 512 > cpu.longest_step == 128


def test_a_timing_taken_at_a_busy_moment_is_corrected():
    gpu, singly = pace(GPU | {2: 80}), 0
    while gpu.prefers_singly(2):
        singly += 1
    gpu.record(2, 0.01)
    assert 0 < singly < 100 and not gpu.prefers_singly(2)
