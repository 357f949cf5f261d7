"""With `save_generated`, the next turn of a chat resumes within the previous answer."""

import models
import pytest
from adapters import adapter_in, with_adapters, write_adapter
from engines import prompt
from workers import SAMPLED

ON = {"save_generated": True}
# The prompt's last boundary is at 2560, and the answer passes the next.
QUESTION, ANSWER, PROMPT_HIT, ANSWER_HIT = prompt(3050), 40, 2560, 3072


def next_turn(question=QUESTION, answer=ANSWER):
    return question + [SAMPLED] * answer + prompt(50, seed=9)


def chat(engine, answer=ANSWER, question=QUESTION, **fields):
    """Returns where the next turn resumes, with only Cairn to hit."""
    engine.run(question, max_tokens=answer, **fields)
    engine.forget()
    return engine.run(next_turn(question, answer), **fields)


def step_until_output(engine, request, tokens):
    engine.step_until(lambda: request.num_output_tokens >= tokens, f"it has {tokens} tokens")


def test_an_answer_is_saved_only_on_request(start_engine, client):
    assert chat(start_engine()) == PROMPT_HIT
    client.open(client.layouts()[0]["layout"]).purge()
    engine = start_engine(ranks=2, options=ON, layers=("recurrent", "window", "attention"))
    assert chat(engine) == ANSWER_HIT
    # An earlier turn can still be taken again.
    engine.forget()
    assert engine.run(QUESTION) == PROMPT_HIT
    limit = {"max_offload_tokens": 3071}
    assert chat(engine, question=prompt(3050, seed=1), handoff=limit) == PROMPT_HIT


def test_only_the_last_snapshot_of_an_answer_is_saved(start_engine, client):
    engine = start_engine(options=ON, arguments={"async_scheduling": False})
    engine.run(prompt(1020), max_tokens=520)
    cache = client.open(engine.layout())
    kinds = [group["kind"] for group in cache.layout["groups"]]
    ends = {(kinds[info.group], info.end_token) for info in cache.keys()}
    attention = {("attention", end) for end in (512, 1024, 1536)}
    assert ends == attention | {("recurrent", 512), ("recurrent", 1536)}


def test_a_block_is_saved_only_once_its_last_token_has_been_computed(start_engine):
    """The last token of an answer is sampled, but never passes through the model."""
    engine = start_engine(options=ON)
    found = [chat(engine, 22 + more, prompt(3050, seed=more)) for more in (-1, 0, 2)]
    assert found == [PROMPT_HIT, PROMPT_HIT, ANSWER_HIT]


@pytest.mark.skipif(models.IS_LEGACY, reason="these drafts cost a hit its last block")
@pytest.mark.parametrize("layers", [("attention",), ("recurrent", "attention")])
def test_rejected_drafts_are_never_saved(start_engine, layers):
    engine = start_engine(options=ON, draft="mtp", layers=layers)
    engine.executor.call_unseen("accept_drafts", (3, 0, 1, 2))
    hits = [chat(engine, answer, prompt(3060, seed=answer)) for answer in range(10, 20)]
    assert hits == sorted(hits)
    assert (hits[0], hits[-1]) == (PROMPT_HIT, ANSWER_HIT)


def test_preempted_and_aborted_answers_are_saved_right(start_engine):
    engine = start_engine(options=ON)
    for seed, preempted_at in enumerate((20, 22, 24, None)):
        question = prompt(3050, seed)
        request = engine.scheduler.requests[engine.add(question, max_tokens=ANSWER)]
        step_until_output(engine, request, preempted_at or 30)
        if preempted_at:
            engine.scheduler.running.remove(request)
            engine.scheduler._preempt_request(request, 0)
        else:  # as vLLM does when the text has a stop string
            engine.scheduler.finish_requests(request.request_id, engine.ABORTED)
        engine.drain()
        engine.forget()
        assert engine.run(next_turn(question)) == ANSWER_HIT


def test_an_answer_is_saved_under_its_own_weights_or_not_at_all(start_engine, tmp_path):
    write_adapter(tmp_path / "style", b"first")
    engine = start_engine(options=ON, **with_adapters())
    assert chat(engine, lora_request=adapter_in(tmp_path / "style")) == ANSWER_HIT

    for seed, tokens_before_change in enumerate((30, ANSWER)):
        question = prompt(3050, seed)
        request = engine.scheduler.requests[engine.add(question, max_tokens=ANSWER)]
        step_until_output(engine, request, tokens_before_change)
        engine.core.collective_rpc("reload_weights", args=(b"weights %d" % seed,))
        engine.run(prompt(10))
        engine.forget()
        assert engine.run(next_turn(question)) == 0
