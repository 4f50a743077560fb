"""Stands in for SGLang's compiled CPU operators, which no wheel holds.

SGLang imports many, and calls few in these tests: those that speculation needs.
"""

import ctypes

import torch


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*arguments, **settings):
        raise NotImplementedError(f"sgl_kernel.{name}")

    return missing


def build_tree_kernel_efficient_cpu(*arguments):
    from sglang.kernels.ops.speculative import spec_tree

    spec_tree.sgl_build_tree_kernel_triton(*arguments)


def verify_tree_greedy_cpu(**arrays):
    from sglang.kernels.ops.speculative import spec_tree

    arrays = {name.replace("retrive", "retrieve"): array for name, array in arrays.items()}
    spec_tree.verify_tree_greedy_triton(**arrays)


def assign_extend_cache_locs_cpu(requests, slots, starts, ends, out, width):
    spans = zip(requests, starts, ends, strict=True)
    found = torch.cat([slots[request, start:end] for request, start, end in spans])
    out[: len(found)] = found


def assign_draft_cache_locs_contiguous_cpu(requests, slots, lengths, out, width, branches, steps):
    assign_extend_cache_locs_cpu(requests, slots, lengths, lengths + branches * steps, out, width)


def fill_bonus_tokens_cpu(accepted, counts, out, stride):
    out.copy_(accepted.flatten()[torch.arange(len(counts)) * stride + counts - 1])


def fill_accept_out_cache_loc_cpu(places, slots, out):
    kept = slots[places[places >= 0]]
    out[: len(kept)] = kept


def copy_all_layer_kv_cache_cpu(pools, slot_bytes, targets, sources):
    for pool, size in zip(pools.tolist(), slot_bytes.tolist(), strict=True):
        rows = [ctypes.string_at(pool + source * size, size) for source in sources.tolist()]
        for target, row in zip(targets.tolist(), rows, strict=True):
            ctypes.memmove(pool + target * size, row, size)


def assign_req_to_token_pool_cpu(requests, slots, starts, ends, new, width):
    parts = new.split((ends - starts).tolist())
    for request, start, part in zip(requests, starts, parts, strict=True):
        slots[request, start : start + len(part)] = part
