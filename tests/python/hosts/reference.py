"""Prompts for tiny random models, and what transformers makes of them."""

import functools

import numpy as np
import torch
import transformers

TOKENS = np.random.default_rng(0).integers(3, 256, 100).tolist()
# The second goes in chunks, and the last then finds its keys in the prefix cache.
PROMPTS = [TOKENS[:5], TOKENS[5:75], TOKENS[75:76], TOKENS[5:60]]
CHUNK = 48
K_SCALE, V_SCALE = 0.02, 0.05

# DeepSeek-V3's head sizes, with no layer of experts. YaRN changes the scale of the scores.
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
YARN |= {"rope_theta": 1e4, "mscale": 1.0, "mscale_all_dim": 1.0, "beta_fast": 32, "beta_slow": 1}
LATENT = {"model_type": "deepseek_v3", "q_lora_rank": 64, "num_key_value_heads": 4}
LATENT |= {"first_k_dense_replace": 2, "moe_layer_freq": 1, "rope_parameters": YARN}
# As a draft, the hosts take only the extra layer of a DeepSeek-V3, and that has experts.
LATENT_V2 = LATENT | {"model_type": "deepseek_v2", "rope_parameters": None}
# In steps of 96 tokens, the second's end shares a batch with the third's start. The third then has
# a few tokens left, and the last two find 64 keys in the prefix cache.
LATENT_PROMPTS = [TOKENS[:5], TOKENS[5:] + TOKENS[:40], TOKENS[30:90]]
LATENT_PROMPTS += [TOKENS[5:69] + TOKENS[:40], TOKENS[5:69] + TOKENS[1:4]]
LATENT_CHUNK = 96

TOP_K = 128
SPARSE = LATENT | {"model_type": "deepseek_v32", "index_topk": TOP_K, "index_n_heads": 4}
WITH_DRAFT_LAYER = {"num_nextn_predict_layers": 1, "n_routed_experts": 4, "num_experts_per_tok": 2}
WITH_DRAFT_LAYER |= {"n_group": 1, "topk_group": 1, "moe_intermediate_size": 32}
WITH_DRAFT_LAYER |= {"topk_method": "noaux_tc", "scoring_func": "sigmoid"}
# The second outgrows the lists. The others fit, and the last finds 64 keys in the prefix cache.
SPARSE_PROMPTS = [TOKENS[:5], TOKENS[5:] + TOKENS[::-1] + TOKENS[::2] + TOKENS[20:], TOKENS[30:90]]
SPARSE_PROMPTS += [TOKENS[5:69] + TOKENS[:40]]

FP8 = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}


class Fp8Cache(transformers.DynamicCache):
    def __init__(self, dtype, scales):
        super().__init__()
        self.stored, self.scales = dtype, scales

    def update(self, keys, values, *layer, **settings):
        pairs = zip((keys, values), self.scales, strict=True)
        rounded = [(one / scale).to(self.stored).float() * scale for one, scale in pairs]
        return super().update(*rounded, *layer, **settings)


@functools.cache
def chosen_keys(layer, device="cpu"):
    """Each position's list, in place of an indexer's, whose choice would change with rounding."""
    scores = np.random.default_rng(layer).random((1024, 1024)) + np.tri(1024)
    lists = np.argsort(-scores)[:, :TOP_K]
    lists[lists > np.arange(1024)[:, None]] = -1
    return torch.tensor(lists, dtype=torch.int32, device=device)


def _choose(indexer, hidden_states, *others, **settings):
    lists = chosen_keys(indexer.layer_idx)[None, : hidden_states.shape[1]]
    return torch.where(lists < 0, lists[..., :1], lists)  # They only make a mask.


def form_of(call):
    """Which of latent attention's calls this is."""
    if "page_table" in call:
        return "decode" if call["max_seqlen_q"] == 1 else "absorbed"
    return "new keys" if call.get("causal") else "cached keys"


def scorer(model, fp8=None, scales=(K_SCALE, V_SCALE)):
    """A function from tokens to the log-probabilities of what follows each, by eager attention."""
    auto = transformers.AutoModelForCausalLM
    eager = auto.from_pretrained(model, attn_implementation="eager", dtype=torch.float32)
    for name, module in eager.named_modules():
        if name.endswith(".indexer"):
            module.forward = functools.partial(_choose, module)

    def score(tokens):
        cache = fp8 and Fp8Cache(FP8[fp8], scales)
        answer = eager(torch.tensor([tokens]), past_key_values=cache)
        return answer.logits[0].detach().log_softmax(-1)

    return score


def assert_greedy(score, prompts, tokens, scores, tolerance):
    """Each new token has the reference's log-probability, and no other has more."""
    for prompt, new, actual in zip(prompts, tokens, scores, strict=True):
        expected = score(prompt + new)[len(prompt) - 1 : -1]
        np.testing.assert_allclose(actual, expected[range(len(new)), new], rtol=0, atol=tolerance)
        np.testing.assert_allclose(actual, expected.amax(-1), rtol=0, atol=2 * tolerance)
