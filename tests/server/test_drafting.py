import random
from array import array

from hypothesis import given
from hypothesis import strategies as st

from kubefit_server.engine.drafting import Drafter, Odds
from kubefit_server.engine.pace import Pace


def steps(prompt, answer, odds, break_even=0.3):
    """The steps that `answer` takes, and the guesses that they waste."""
    tokens, rest = array("i", prompt), list(answer)
    drafter, count, wasted = Drafter(tokens, odds), 0, 0
    while rest:
        draft = list(drafter.draft(break_even))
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
    assert steps(text, edited, Odds())[0] < 600 / 5


def test_guessing_stops_where_matches_lead_nowhere_and_starts_again():
    odds, pick = Odds(), random.Random(0).choices
    steps([0], pick(range(8), k=4000), odds)
    assert steps([0], pick(range(8), k=1000), odds)[1] < 30
    text = pick(range(5000), k=600)
    assert steps(text, text, odds)[0] < 600 / 5


@given(st.lists(st.sampled_from([0, 1, 256, 1 << 16]), min_size=2, max_size=60))
def test_a_draft_follows_an_earlier_occurrence_of_the_last_tokens(text):
    tokens = array("i", text[:1])
    drafter = Drafter(tokens, Odds())
    for token in text[1:]:
        tokens.append(token)
        drafter.follow()
        if draft := drafter.draft(0.01):
            assert (tokens[-3:] + draft).tobytes() in tokens.tobytes()


def test_the_pace_tells_a_gpu_from_a_busy_cpu():
    def learnt(fixed, per_token):
        pace = Pace(0.01)
        for tokens in [512, 1, 4] * 50:
            pace.record(tokens, fixed + tokens * per_token)
        return pace

    gpu, cpu = learnt(0.01, 0.0002), learnt(0.004, 0.002)
    assert gpu.break_even(1) < 0.05 < cpu.break_even(1) < 0.5 < 1 < cpu.break_even(16)
    assert gpu.prompt_tokens > 512 > 100 > cpu.prompt_tokens
