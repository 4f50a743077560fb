"""Fuses an ONNX text encoder, and races it against the original in ONNX Runtime.

    python examples/fuse_onnx.py [MODEL.onnx] [--tokens 512]

Without a model it downloads Xenova/all-MiniLM-L6-v2. It then compares the peak memory of one
attention block of MiniLM's size on a long input, each form in a process of its own.
"""

import argparse
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime

import foveal.onnx

HEADS, WIDTH = 12, 384  # MiniLM's.
BLOCK = f"""<ir_version: 10, opset_import: ["": 17]>
block (float[B,S,{WIDTH}] q, float[B,S,{WIDTH}] k, float[B,S,{WIDTH}] v, float[B,1,1,S] mask)
  => (float[B,S,{WIDTH}] y)
  <int64[4] split = {{0, 0, {HEADS}, {WIDTH // HEADS}}}, int64[3] joined = {{0, 0, {WIDTH}}},
   float root = {{{(WIDTH // HEADS) ** 0.5}}}> {{
    q1 = Reshape(q, split) q2 = Transpose<perm=[0,2,1,3]>(q1)
    k1 = Reshape(k, split) k2 = Transpose<perm=[0,2,3,1]>(k1)
    v1 = Reshape(v, split) v2 = Transpose<perm=[0,2,1,3]>(v1)
    s1 = MatMul(q2, k2) s2 = Div(s1, root) s3 = Add(s2, mask) p = Softmax(s3)
    y1 = MatMul(p, v2) y2 = Transpose<perm=[0,2,1,3]>(y1) y = Reshape(y2, joined)
}}"""


def open_session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()  # All of the runtime's optimisations are on by default.
    options.register_custom_ops_library(foveal.onnx.library_path())
    # Sessions take turns here, and one's spinning threads would slow the next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def with_transformer_optimiser(path: Path) -> onnx.ModelProto:
    from onnxruntime.transformers.optimizer import optimize_model

    with tempfile.TemporaryDirectory() as folder:
        optimize_model(str(path), "bert").save_model_to_file(f"{folder}/model.onnx")
        return onnx.load(f"{folder}/model.onnx")


def race(path: Path, tokens: int, rounds: int) -> None:
    original = onnx.load(path)
    models = {
        "unfused": original,
        "ONNX Runtime's transformer optimiser": with_transformer_optimiser(path),
        "fused, target onnx": foveal.onnx.fuse(original, "onnx"),
        "fused, target foveal": foveal.onnx.fuse(original, "foveal", report=print),
    }
    sessions = {name: open_session(model) for name, model in models.items()}
    ids = np.random.default_rng(0).integers(1000, 20000, (1, tokens))
    known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
    feed = {value.name: known[value.name] for value in sessions["unfused"].get_inputs()}

    outputs = {name: session.run(None, feed)[0] for name, session in sessions.items()}
    seconds: dict[str, list[float]] = {name: [] for name in sessions}
    for _ in range(rounds):
        for name, session in sessions.items():
            start = time.perf_counter()
            session.run(None, feed)
            seconds[name].append(time.perf_counter() - start)
    baseline = statistics.median(seconds["unfused"])
    for name, times in seconds.items():
        median, error = statistics.median(times), np.abs(outputs[name] - outputs["unfused"]).max()
        print(f"{name:38}{median * 1e3:8.1f} ms {baseline / median:5.2f}x  error {error:.0e}")


def peak_megabytes(target: str | None, tokens: int) -> tuple[float, float]:
    """The process's peak resident memory, before and after it runs one block."""

    def peak() -> float:
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024

    model = onnx.parser.parse_model(BLOCK)
    session = open_session(foveal.onnx.fuse(model, target) if target else model)
    x = np.random.default_rng(0).standard_normal((1, tokens, WIDTH), np.float32)
    before = peak()
    session.run(None, {"q": x, "k": x, "v": x, "mask": np.zeros((1, 1, 1, tokens), np.float32)})
    return before, peak()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", type=Path, nargs="?")
    parser.add_argument("--tokens", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--block-tokens", type=int, default=4096)
    args = parser.parse_args()
    if args.model is None:
        from huggingface_hub import hf_hub_download

        args.model = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    race(args.model, args.tokens, args.rounds)

    print(f"Peak memory of a process that runs one block at {args.block_tokens} tokens:")
    for target in None, "onnx", "foveal":
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            before, after = process.submit(peak_megabytes, target, args.block_tokens).result()
        name = f"fused, target {target}" if target else "unfused"
        print(f"{name:38}{after:8.0f} MiB, of which the run adds {after - before:.0f}")


if __name__ == "__main__":
    main()
