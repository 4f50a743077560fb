"""Tiny random models, each with transformers' own attention and with foveal."""

import torch
import transformers

import foveal.integrations.transformers  # noqa: F401

IS_OLDEST = transformers.__version__.startswith("5.17.")
VOCABULARY = 61
TOKENS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None}
SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
# Large weights make attention sharp, so that a wrong key shows.
ENCODER = TOKENS | SIZES | {"num_attention_heads": 4, "initializer_range": 0.3}
DECODER = ENCODER | {"num_key_value_heads": 2, "head_dim": 8}
WINDOWED = DECODER | {"sliding_window": 5}
CONFIGS = {
    "llama": DECODER,
    "mistral": WINDOWED,
    "gemma2": WINDOWED | {"attn_logit_softcapping": 1.5, "query_pre_attn_scalar": 4},
    "gpt_oss": WINDOWED | {"num_local_experts": 2, "num_experts_per_tok": 1},
    "gpt2": TOKENS | {"n_embd": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.3},
    "gemma4_text": WINDOWED
    | {"num_hidden_layers": 4, "layer_types": ["sliding_attention", "full_attention"] * 2}
    | {"num_kv_shared_layers": 2, "global_head_dim": 8, "hidden_size_per_layer_input": 0},
    "llama4_text": DECODER
    | {"attention_chunk_size": 4, "no_rope_layers": [1, 0], "intermediate_size_mlp": 16}
    | {"num_local_experts": 2, "attn_temperature_tuning": False},
    "deepseek_v32": ENCODER
    | dict.fromkeys(("qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim"), 8)
    | dict.fromkeys(("q_lora_rank", "kv_lora_rank", "index_head_dim"), 16)
    | {"num_key_value_heads": 4, "index_topk": 3, "index_n_heads": 8},
    "qwen3_next": DECODER
    | {"layer_types": ["linear_attention", "full_attention"], "mlp_only_layers": [0, 1]},
    "blip_2_qformer": ENCODER | {"encoder_hidden_size": 8},
    "nemotron_asr_streaming_encoder": SIZES
    | {"num_attention_heads": 4, "num_mel_bins": 80, "subsampling_conv_channels": 8}
    | {"initializer_range": 0.3},
    "deberta-v2": ENCODER,
    "mamba": TOKENS | SIZES,
    "bloom": TOKENS | {"hidden_size": 32, "n_layer": 2, "n_head": 4},
    "bert": ENCODER,
    "modernbert": ENCODER | {"local_attention": 4, "cls_token_id": 1, "sep_token_id": 2},
    "t5": TOKENS
    | {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 4}
    | {"decoder_start_token_id": 0},
}
PADDING = {
    "none": [[1] * 9] * 3,
    "left": [[1] * 9, [0] * 3 + [1] * 6, [0] * 7 + [1] * 2],
    "right": [[1] * 9, [1] * 6 + [0] * 3, [1] * 2 + [0] * 7],
    "holes": [[1] * 9, [1, 0, 0, 1, 1, 0, 1, 1, 1], [0, 1, 1, 1, 1, 1, 1, 0, 1]],
}


def pair_of(kind, auto=transformers.AutoModelForCausalLM, host="eager", **settings):
    """The same weights with the host's attention and with foveal."""
    settings = CONFIGS[kind] | settings
    eager, ours = (
        auto.from_config(
            transformers.AutoConfig.for_model(kind, **settings), attn_implementation=name
        ).eval()
        for name in (host, "foveal")
    )
    ours.load_state_dict(eager.state_dict())
    return eager, ours


def batch(padding="none"):
    mask = torch.tensor(PADDING[padding])
    return {"input_ids": torch.randint(2, VOCABULARY, mask.shape) * mask, "attention_mask": mask}


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=2e-4, atol=2e-4)


def assert_same_generation(eager, ours, inputs, our_options=None, **options):
    options |= {"max_new_tokens": 6, "return_dict_in_generate": True, "output_logits": True}
    expected = eager.generate(**inputs, **options)
    actual = ours.generate(**inputs, **options, **(our_options or {}))
    assert actual.sequences.tolist() == expected.sequences.tolist()
    assert_close(actual.logits, expected.logits)
