"""Prompts for tiny random models, and what transformers makes of them."""

import numpy as np
import torch
import transformers

TOKENS = np.random.default_rng(0).integers(3, 256, 100).tolist()
# The second goes in chunks, and the last then finds its keys in the prefix cache.
PROMPTS = [TOKENS[:5], TOKENS[5:75], TOKENS[75:76], TOKENS[5:60]]
CHUNK = 48
K_SCALE, V_SCALE = 0.02, 0.05


class E4m3Cache(transformers.DynamicCache):
    def update(self, keys, values, *layer, **settings):
        keys = (keys / K_SCALE).to(torch.float8_e4m3fn).float() * K_SCALE
        values = (values / V_SCALE).to(torch.float8_e4m3fn).float() * V_SCALE
        return super().update(keys, values, *layer, **settings)


def scorer(model, e4m3=False):
    """A function from tokens to the log-probabilities of what follows each, by eager attention."""
    auto = transformers.AutoModelForCausalLM
    eager = auto.from_pretrained(model, attn_implementation="eager", dtype=torch.float32)

    def score(tokens):
        answer = eager(torch.tensor([tokens]), past_key_values=E4m3Cache() if e4m3 else None)
        return answer.logits[0].detach().log_softmax(-1)

    return score


def assert_greedy(score, prompts, tokens, scores, tolerance):
    """Each new token has the reference's log-probability, and no other has more."""
    for prompt, new, actual in zip(prompts, tokens, scores, strict=True):
        expected = score(prompt + new)[len(prompt) - 1 : -1]
        np.testing.assert_allclose(actual, expected[range(len(new)), new], rtol=0, atol=tolerance)
        np.testing.assert_allclose(actual, expected.amax(-1), rtol=0, atol=2 * tolerance)
