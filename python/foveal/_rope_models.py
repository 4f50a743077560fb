"""What a config leaves to its model's code, for each type of model whose rotation is known.

`tests/python/integrations/test_rope_sweep.py` holds these lists to transformers' own models.
"""

from collections.abc import Mapping

from foveal._model_config import ModelConfig


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Neighbouring channels pair up.
INTERLEAVED = _names("""
    blt_global_transformer blt_local_decoder blt_local_encoder blt_patcher cohere cohere2
    cohere2_moe deepseek_v2 ergo ernie4_5 ernie4_5_moe ernie4_5_vl_moe_text glm glm4 glm4v_text
    glm_ocr_text helium llama4_text moonshine moonshine_streaming openai_privacy_filter
""")
# Channel i pairs with i + rotary_dim / 2.
_HALVES = _names("""
    afmoe apertus apertus1p5_text arcee aria_text axk1 axk2 bailing_hybrid bamba beam bitnet
    chameleon cohere_asr_v2_decoder cohere_asr_v2_encoder cosmos3_edge_text
    csm csm_depth_decoder_model cwm dbrx deepseek_ocr2_encoder deepseek_ocr2_text deepseek_v3
    deepseek_v32 dia_decoder dia_encoder diffllama diffusion_gemma_text doge dory dots1
    dots3_note_audio_encoder dots3_note_text embedding_gemma2_text emu3_text_model esm esmc
    eurobert evolla exaone exaone4 exaone_moe falcon falcon_h1 flex_olmo flint gemma gemma2
    gemma3_text gemma3n_text gemma4_text gemma4_unified_text glm4_moe glm4_moe_lite
    glm4v_moe_text glm_image_text glm_moe_dsa glmasr_encoder gpt_neox gpt_neox_japanese gpt_oss
    granite granite4_vision_text granite_docling_text granite_swa granitemoe granitemoe_swa
    granitemoehybrid granitemoeshared gte higgs_audio_v2 hrm_text hunyuan_v1_dense
    hunyuan_v1_moe hunyuan_vl_text hy_v3 hy_v4 hy_v4_vl_text hyperclovax idefics internlm3
    iquestcoder jais2 jetmoe jina_embeddings_v3 kolibri1 kolibri1_1 kyutai_speech_to_text laguna
    lara_mini lasr_encoder lfm2 lfm2_moe lfm3 liquid_codec_decoder liquid_codec_encoder llama
    longcat_flash mellum mimi mimi_decoder mimi_encoder mimo_v2_flash minicpm3 minicpm5_moe
    minimax minimax_m2 minimax_m3_vl_text ministral ministral3 mistral mistral4 mixtral
    mllama_text_model modernbert modernbert-decoder molmo2_text molmo3_text moshi
    muse_glimmer_assistant muse_glimmer_text muse_spark_text nanochat nemotron
    nemotron3_5_transcribe_asr_audio nemotron3_5_transcribe_word_timestamp
    nemotron3_diarization_audio nomic_bert olmo olmo2 olmo3 olmo_hybrid olmoe paddleocr_vl_text
    param2moe persimmon phi phi3 phi4_multimodal phimoe pocket_tts pocket_tts_audio_tokenizer
    pocket_tts_audio_tokenizer_decoder pocket_tts_audio_tokenizer_encoder qwen2
    qwen2_5_omni_talker qwen2_5_omni_text qwen2_5_vl_text qwen2_moe qwen2_vl_text qwen3
    qwen3_5_moe_text qwen3_5_text qwen3_moe qwen3_next qwen3_omni_moe_talker_code_predictor
    qwen3_omni_moe_talker_text qwen3_omni_moe_text qwen3_vl_moe_text qwen3_vl_text
    qwen4_exp_text qwen4_moe_text qwen4_text recurrent_gemma sarvam_mla sarvam_moe seed_oss
    smollm3 solar_open stablelm starcoder2 step3p5 t5_gemma_module t5gemma2_decoder
    t5gemma2_text timesfm2_5 ultrabert unlimited_ocr_text vaultgemma voxtral_realtime_encoder
    voxtral_realtime_text youtu zamba2 zaya
""")
# Others ignore partial_rotary_factor, unless their RoPE is scaled.
PARTIAL = _names("""
    bamba diffusion_gemma_text dots3_note_audio_encoder glm glm4 glm4_moe glm4v_moe_text
    glm4v_text glm_image_text glm_ocr_text glmasr_encoder gpt_neox gpt_neox_japanese laguna
    mellum mimo_v2_flash minimax_m2 minimax_m3_vl_text moonshine moonshine_streaming nemotron
    nemotron3_5_transcribe_asr_audio nemotron3_5_transcribe_word_timestamp
    nemotron3_diarization_audio param2moe persimmon phi phi3 phi4_multimodal qwen3_5_moe_text
    qwen3_5_text qwen3_next qwen4_exp_text qwen4_moe_text qwen4_text recurrent_gemma sarvam_moe
    solar_open stablelm step3p5 zaya
""")
# Each type of layer has parameters of its own.
LAYERED = _names("""
    beam diffusion_gemma_text dory dots3_note_text embedding_gemma2_text
    ergo gemma3_text gemma3n_text gemma4_text gemma4_unified_text laguna lfm3
    liquid_codec_decoder liquid_codec_encoder mellum mimo_v2_flash modernbert modernbert-decoder
    olmo3 step3p5 t5gemma2_decoder t5gemma2_text ultrabert zaya
""")

# A dictionary that leaves one of these out means the default of its config class.
OWN_HEAD_DIM = _names("""
    afmoe beam cohere2_moe cohere_asr_v2_decoder cosmos3_edge_text cwm dia_decoder dia_encoder
    diffusion_gemma_text dory embedding_gemma2_text ernie4_5 flint gemma gemma2 gemma3_text
    gemma3n_text gemma4_text gemma4_unified_text glm glm4 gpt_oss helium higgs_audio_v2 hrm_text
    hy_v3 jetmoe kolibri1 kolibri1_1 laguna lara_mini lfm3 liquid_codec_decoder
    liquid_codec_encoder llama4_text mellum mimo_v2_flash minicpm5_moe minimax_m2
    minimax_m3_vl_text ministral3 molmo2_text molmo3_text muse_glimmer_assistant
    muse_glimmer_text muse_spark_text openai_privacy_filter paddleocr_vl_text
    qwen2_5_omni_talker qwen3 qwen3_5_moe_text qwen3_5_text qwen3_next
    qwen3_omni_moe_talker_code_predictor qwen3_vl_text qwen4_exp_text qwen4_moe_text qwen4_text
    seed_oss solar_open step3p5 t5_gemma_module t5gemma2_decoder t5gemma2_text timesfm2_5
    vaultgemma voxtral_realtime_encoder zamba2 zaya
""")
OWN_LATENT_DIM = _names("""
    axk1 axk2 bailing_hybrid deepseek_v2 deepseek_v3 deepseek_v32 dots3_note_text glm4_moe_lite
    glm_moe_dsa hy_v4 hy_v4_vl_text longcat_flash minicpm3 mistral4 sarvam_mla youtu
""")
OWN_SHARE = _names("""
    bamba dots3_note_audio_encoder glm glm4 glm4_moe glm4v_moe_text glmasr_encoder gpt_neox
    laguna mimo_v2_flash moonshine moonshine_streaming nemotron nemotron3_5_transcribe_asr_audio
    nemotron3_5_transcribe_word_timestamp persimmon phi qwen3_5_moe_text qwen3_5_text qwen3_next
    recurrent_gemma stablelm zaya
""")
OWN_SCALING = _names("""
    apertus apertus1p5_text cwm gpt_oss higgs_audio_v2 ministral3 mistral4 openai_privacy_filter
""")

BACKWARDS = _names("nanochat")
HUNYUAN = _names("hunyuan_v1_dense hunyuan_v1_moe hunyuan_vl_text")
MINIMAX = _names("minimax_m2")
PHI3 = _names("phi3 phi4_multimodal")
PHIMOE = _names("phimoe")
HEAD_DIM_NAMES: dict[str | None, str] = {"jetmoe": "kv_channels", "zamba2": "attention_head_dim"}

# These rotate only their windowed layers; the second list does so only if it has a window.
_ONLY_WINDOWS = _names("afmoe cohere2 cohere2_moe flint kolibri1_1")
_ONLY_WINDOWS_IF_ANY = _names("exaone4 exaone_moe kolibri1")
# A setting without which the model has no RoPE, and the values that turn it on.
_SWITCHES: dict[str | None, tuple[str, tuple[object, ...]]] = {
    "esm": ("position_embedding_type", ("rotary",)),
    "falcon": ("alibi", (None, False)),
    "granitemoehybrid": ("position_embedding_type", ("rope",)),
    "zamba2": ("use_mem_rope", (True,)),
}


def identify(config: ModelConfig) -> str | None:
    """The config's type as the lists spell it, or None if it names none."""
    given = config.get("model_type")
    if not given:
        return None
    # An older config.json of a multimodal model holds the text model's settings itself.
    for name in (given, f"{given}_text"):
        if name in _HALVES or name in INTERLEAVED:
            return str(name)
    raise ValueError(
        f"the rotation of model type {given!r} is not known, or is not one that a Rope describes; "
        "build the Rope from its frequencies"
    )


def check_layers(config: ModelConfig, layer_type: str | None, base: float) -> None:
    """Raises unless some layers of that type, or of any, rotate, and all that do rotate alike."""
    model_type = identify(config)
    name, values = _SWITCHES.get(model_type, ("", (None,)))
    if config.get(name) not in values:
        raise ValueError(f"this model has no RoPE: its {name} is {config.get(name)!r}")

    types = config.get("layer_types") or ()
    only_windows = model_type in _ONLY_WINDOWS or (
        model_type in _ONLY_WINDOWS_IF_ANY and config.get("sliding_window")
    )
    bases = config.get("layer_rope_theta")
    if bases is None:  # In no_rope_layers, 1 marks a layer that does rotate.
        bases = [base * rotates for rotates in config.get("no_rope_layers") or ()]
    if layer_type in types:
        bases = [own for own, kind in zip(bases, types, strict=False) if kind == layer_type]
    if (only_windows and layer_type == "full_attention") or (bases and not any(bases)):
        raise ValueError(f"this model's {layer_type or 'attention'} layers have no RoPE")
    if not set(bases) <= {0, base}:
        raise ValueError("layer_rope_theta gives layers bases of their own; use Rope.standard")
    overrides = config.get("per_layer_config")
    if isinstance(overrides, Mapping) and layer_type not in types:
        names = [name for own in overrides.values() for name in own]
        if any("rope" in name or "rotary" in name or name == "head_dim" for name in names):
            raise ValueError(f"layer_type is {layer_type!r}, and this config's layers differ")
    scaled = config.get("rope_scaling_layers")
    if scaled is not None and len(scaled) != config.get("num_hidden_layers"):
        raise ValueError("rope_scaling_layers scales only some layers; build a Rope for each kind")
