"""Beam search in transformers, on foveal. Run: python examples/transformers_beams.py [MODEL]"""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from foveal.integrations.transformers import BeamCache

name = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
device = "cuda" if torch.cuda.is_available() else "cpu"
tokenizer = AutoTokenizer.from_pretrained(name)
model = AutoModelForCausalLM.from_pretrained(
    name, dtype=torch.float32, attn_implementation="foveal"
)
model.to(device)
inputs = tokenizer("The fovea is the part of the eye that", return_tensors="pt").to(device)

tokens = model.generate(**inputs, num_beams=4, max_new_tokens=16, past_key_values=BeamCache())
print(tokenizer.decode(tokens[0]))

model.set_attn_implementation("eager")
assert torch.equal(tokens, model.generate(**inputs, num_beams=4, max_new_tokens=16))
