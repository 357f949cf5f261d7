"""generate.py MODEL ARGUMENTS: a whole vLLM engine, which answers a request on each line.

ARGUMENTS are those of `vllm.LLM`. They, the requests and the answers are JSON. A request may also
be a list: a method of `LLM`, and its arguments.
"""

import json
import os
import sys


class Trainer:
    """A worker extension, as trainers have them."""

    def negate_embedding(self):
        for name, tensor in self.get_model().named_parameters():
            if "embed_tokens" in name:
                tensor.data.neg_()

    def blind_cairn(self):
        """For a control: whatever happens, Cairn takes the weights for those of the start."""
        self.cairn_check_weights = lambda *question: ("as started", False)
        self.cairn_weights.are_unchanged = lambda: True


def main():
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # vLLM logs to the standard output

    from vllm import LLM, SamplingParams
    from vllm.lora.request import LoRARequest

    engine = LLM(
        sys.argv[1],
        enforce_eager=True,
        skip_tokenizer_init=True,
        max_num_batched_tokens=2048,
        worker_extension_cls="generate.Trainer",
        **json.loads(sys.argv[2]),
    )
    for request in map(json.loads, sys.stdin):
        if isinstance(request, list):
            print(json.dumps(getattr(engine, request[0])(**request[1])), file=answers)
            continue
        greedy = SamplingParams(
            temperature=0,
            max_tokens=request["max_tokens"],
            ignore_eos=True,
            logprobs=0,
            extra_args={"kv_transfer_params": request["handoff"]},
        )
        adapter = request["adapter"] and LoRARequest(**request["adapter"])
        prompt = {"prompt_token_ids": request["tokens"]}
        (result,) = engine.generate(prompt, greedy, lora_request=adapter, use_tqdm=False)
        (output,) = result.outputs
        answer = {
            "restored": result.num_cached_tokens,
            "tokens": list(output.token_ids),
            "logprob": output.cumulative_logprob,
            "handoff": result.kv_transfer_params,
        }
        if request["forgets"]:  # from here on, only Cairn has the prefix
            assert engine.reset_prefix_cache()
        print(json.dumps(answer), file=answers)


if __name__ == "__main__":  # the workers of several ranks import this file again
    main()
