"""Real models, exported by torch's two exporters, and inputs of any size for them."""

import warnings
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
import transformers

VOCABULARY = 99
SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}


def token_ids(rng, batch, length):
    return rng.integers(1, VOCABULARY, (batch, length))


def key_mask(batch, length, padding):
    """Pads the last sequence by a third, on the side that `padding` names."""
    mask = np.ones((batch, length), np.int64)
    if padding == "left":
        mask[-1, : length // 3] = 0
    elif padding == "right":
        mask[-1, length - length // 3 :] = 0
    return mask


class Bert(torch.nn.Module):
    blocks = 2
    axes: ClassVar = {
        "input_ids": {0: "batch", 1: "length"},
        "attention_mask": {0: "batch", 1: "length"},
    }

    def __init__(self, attention):
        super().__init__()
        config = transformers.BertConfig(vocab_size=VOCABULARY, initializer_range=0.2, **SMALL)
        self.model = transformers.AutoModel.from_config(config, attn_implementation=attention)

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state

    @staticmethod
    def inputs(rng, batch, length, padding=None):
        return {
            "input_ids": token_ids(rng, batch, length),
            "attention_mask": key_mask(batch, length, padding),
        }


class Vit(torch.nn.Module):
    blocks = 2
    axes: ClassVar = {"pixels": {0: "batch"}}

    def __init__(self, attention):
        super().__init__()
        config = transformers.ViTConfig(image_size=24, patch_size=8, initializer_range=0.2, **SMALL)
        self.model = transformers.AutoModel.from_config(config, attn_implementation=attention)

    def forward(self, pixels):
        return self.model(pixel_values=pixels).last_hidden_state

    @staticmethod
    def inputs(rng, batch, length, padding=None):
        return {"pixels": rng.standard_normal((batch, 3, 24, 24), np.float32)}


class Decoder(torch.nn.Module):
    """A causal model that takes and returns the keys and values of two layers."""

    blocks = 2
    pasts = ("key0", "value0", "key1", "value1")
    axes: ClassVar = {
        "input_ids": {0: "batch", 1: "length"},
        "attention_mask": {0: "batch", 1: "total"},
        **{name: {0: "batch", 2: "past"} for name in pasts},
    }
    kv_heads = 4

    def forward(self, input_ids, attention_mask, key0, value0, key1, value1):
        cache = transformers.DynamicCache(config=self.model.config)
        for layer, (key, value) in zip(cache.layers, [(key0, value0), (key1, value1)], strict=True):
            layer.lazy_initialization(key, value)
            layer.keys, layer.values = key, value
        hidden = self.model(
            input_ids=input_ids, attention_mask=attention_mask, past_key_values=cache
        ).last_hidden_state
        return hidden, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    @classmethod
    def inputs(cls, rng, batch, length, padding=None, past=5):
        shape = (batch, cls.kv_heads, past, 8)
        return {
            "input_ids": token_ids(rng, batch, length),
            "attention_mask": key_mask(batch, past + length, padding),
            **{name: rng.standard_normal(shape, np.float32) for name in cls.pasts},
        }


class Gpt2(Decoder):
    def __init__(self, attention):
        super().__init__()
        config = transformers.GPT2Config(
            vocab_size=VOCABULARY, n_embd=32, n_layer=2, n_head=4, initializer_range=0.2,
            bos_token_id=0, eos_token_id=0,
        )  # fmt: skip
        self.model = transformers.AutoModel.from_config(config, attn_implementation=attention)


class Llama(Decoder):
    kv_heads = 2

    def __init__(self, attention):
        super().__init__()
        config = transformers.LlamaConfig(
            vocab_size=VOCABULARY, num_key_value_heads=2, initializer_range=0.2, **SMALL
        )
        self.model = transformers.AutoModel.from_config(config, attn_implementation=attention)


class Xglm(Decoder):
    """It clamps the masked scores."""

    def __init__(self, attention):
        super().__init__()
        config = transformers.XGLMConfig(
            vocab_size=VOCABULARY, d_model=32, num_layers=2, attention_heads=4, ffn_dim=48,
            init_std=0.2,
        )  # fmt: skip
        self.model = transformers.AutoModel.from_config(config, attn_implementation=attention)


class GptOss(Bert):
    """It has sinks."""

    def __init__(self, attention):
        torch.nn.Module.__init__(self)
        config = transformers.GptOssConfig(
            vocab_size=VOCABULARY, num_key_value_heads=2, head_dim=8, sliding_window=4,
            initializer_range=0.2, use_cache=False, **SMALL,
        )  # fmt: skip
        config.num_local_experts = config.num_experts_per_tok = 1
        self.model = transformers.AutoModel.from_config(config, attn_implementation=attention)
        for layer in self.model.layers:
            layer.mlp = NoExperts()


class NoExperts(torch.nn.Module):
    def forward(self, hidden):
        return hidden, None


class Whisper(torch.nn.Module):
    blocks = 3
    axes: ClassVar = {"features": {0: "batch"}, **Bert.axes}

    def __init__(self, attention):
        super().__init__()
        config = transformers.WhisperConfig(
            vocab_size=VOCABULARY, num_mel_bins=8, d_model=32, max_source_positions=12,
            encoder_layers=1, encoder_attention_heads=4, encoder_ffn_dim=48,
            decoder_layers=1, decoder_attention_heads=4, decoder_ffn_dim=48, init_std=0.2,
            pad_token_id=0, bos_token_id=0, eos_token_id=0, decoder_start_token_id=0,
        )  # fmt: skip
        self.model = transformers.AutoModel.from_config(config, attn_implementation=attention)

    def forward(self, features, input_ids, attention_mask):
        return self.model(
            input_features=features,
            decoder_input_ids=input_ids,
            decoder_attention_mask=attention_mask,
            use_cache=False,
        ).last_hidden_state

    @staticmethod
    def inputs(rng, batch, length, padding=None):
        return {
            "features": rng.standard_normal((batch, 8, 24), np.float32),
            **Bert.inputs(rng, batch, length, padding),
        }


class T5(torch.nn.Module):
    blocks = 3
    axes: ClassVar = {**Bert.axes, "decoder_ids": {0: "batch", 1: "target"}}

    def __init__(self, attention):
        super().__init__()
        config = transformers.T5Config(
            vocab_size=VOCABULARY, d_model=32, d_kv=8, d_ff=48, num_layers=1, num_heads=4
        )
        self.model = transformers.AutoModel.from_config(config, attn_implementation=attention)

    def forward(self, input_ids, attention_mask, decoder_ids):
        return self.model(
            input_ids=input_ids,
            attention_mask=attention_mask,
            decoder_input_ids=decoder_ids,
            use_cache=False,
        ).last_hidden_state

    @staticmethod
    def inputs(rng, batch, length, padding=None):
        return {
            **Bert.inputs(rng, batch, length, padding),
            "decoder_ids": token_ids(rng, batch, length // 2 + 1),
        }


MODELS = {
    model.__name__.lower(): model for model in (Bert, Vit, Gpt2, Llama, Xglm, GptOss, Whisper, T5)
}


@dataclass(frozen=True)
class Export:
    model: str
    exporter: str  # "script" or "dynamo"
    attention: str  # transformers' name: "eager" or "sdpa"
    opset: int

    def __str__(self):
        return f"{self.model}-{self.exporter}-{self.attention}-{self.opset}"

    def write(self, path):
        torch.manual_seed(0)
        module = MODELS[self.model](self.attention).eval()
        inputs = module.inputs(np.random.default_rng(0), 3, 7, "right")
        if self.exporter == "dynamo":
            options = {"dynamo": True, "dynamic_shapes": module.axes, "external_data": False}
        else:
            options = {"dynamo": False, "dynamic_axes": module.axes}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                module,
                tuple(map(torch.from_numpy, inputs.values())),
                path,
                input_names=list(inputs),
                opset_version=self.opset,
                verbose=False,
                **options,
            )
