"""generate.py MODEL SERVER: a whole vLLM engine, which answers each line of tokens in JSON."""

import json
import os
import sys

answers = os.fdopen(os.dup(1), "w", buffering=1)
os.dup2(2, 1)  # vLLM logs to the standard output

from vllm import LLM, SamplingParams  # noqa: E402

engine = LLM(
    sys.argv[1],
    enforce_eager=True,
    enable_prefix_caching=True,
    max_num_batched_tokens=2048,
    kv_transfer_config={
        "kv_connector": "CairnConnector",
        "kv_connector_module_path": "cairnkv.vllm",
        "kv_role": "kv_both",
        "kv_load_failure_policy": "recompute",
        "kv_connector_extra_config": {"server": sys.argv[2]},
    },
)
greedy = SamplingParams(temperature=0, max_tokens=32, ignore_eos=True, logprobs=0)
for line in sys.stdin:
    (result,) = engine.generate({"prompt_token_ids": json.loads(line)}, greedy, use_tqdm=False)
    (output,) = result.outputs
    answer = {
        "restored": result.num_cached_tokens,
        "tokens": list(output.token_ids),
        "logprob": output.cumulative_logprob,
    }
    # From here on, only Cairn has the prefix.
    while not engine.reset_prefix_cache():
        engine.llm_engine.step()
    print(json.dumps(answer), file=answers)
