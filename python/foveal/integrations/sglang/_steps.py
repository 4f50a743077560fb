"""Turns one of SGLang's batches into foveal's index arrays, once for all layers."""

from typing import Any, NamedTuple

import torch
from sglang.kernels.ops.speculative.spec_tree import TreeMaskMode
from sglang.srt.mem_cache.kv.alloc.id_space import IdSpaceKind
from sglang.srt.speculative.eagle_utils import default_tree_mask_mode

import foveal
from foveal.integrations._serving import coarse_bound
from foveal.integrations.sglang._support import verifies_trees

_TABLES = ("page_table", "window_table")


class Draft(NamedTuple):
    """One of a draft model's passes. Each request has `branches` of `steps` slots after its own."""

    step: int
    steps: int
    branches: int


class Steps:
    """A step is a dict of `foveal.attention`'s options.

    If windowed layers have a pool of their own, it also has their "window_table".
    """

    def __init__(self, runner: Any, draft: Draft | None) -> None:
        self._slots = runner.req_to_token_pool.req_to_token
        self._ids, self._page_size, self._draft = runner.runner_ids, runner.page_size, draft
        self._trees = verifies_trees()
        self._page_starts = self._range(0, self._slots.shape[1], self._page_size)
        self._fixed: dict[tuple[Any, ...], torch.Tensor] = {}
        self._table_memory: dict[str, torch.Tensor] = {}
        router = runner.token_to_kv_pool.layer_router
        self.has_window_pool: bool = router.routes_to(IdSpaceKind.SLIDING_WINDOW)

    def in_window_pool(self, slots: torch.Tensor) -> Any:
        return self._ids.ids_in(IdSpaceKind.SLIDING_WINDOW, slots)

    def describe(self, batch: Any) -> dict[str, Any]:
        mode, size = batch.forward_mode, batch.batch_size
        requests, lengths = batch.req_pool_indices[:size], batch.seq_lens[:size]
        step: dict[str, Any] = {}
        added = 0  # Keys that SGLang's lengths leave out.
        if mode.is_decode_or_idle():
            queries = 1
            if self._draft:
                added, size = self._draft.step + 1, size * self._draft.branches
            starts = self._range(size + 1)
        elif mode.is_target_verify():
            queries = added = batch.spec_info.draft_token_num
            starts = self._range(0, size * queries + 1, queries)
            if self._trees:
                step["draft_mask"] = self._tree(batch.spec_info.custom_mask, lengths, queries)
        else:
            counts = batch.extend_seq_lens_cpu
            queries = max(counts, default=0) if counts is not None else len(batch.input_ids)
            starts = torch.nn.functional.pad(batch.extend_seq_lens[:size].cumsum(0), (1, 0))

        longest = self._slots.shape[1]
        if batch.seq_lens_cpu is not None and size > 0:
            longest = min(coarse_bound(int(batch.seq_lens_cpu.max()) + added), longest)
        columns = self._page_starts[: -(-longest // self._page_size)]
        if self._draft and self._draft.branches > 1:
            # Each branch is a sequence: the request's keys, then its own. Pages have one slot.
            skipped = self._range(self._draft.branches)[:, None] * self._draft.steps
            columns = columns + (columns >= lengths[:, None, None]) * skipped
            columns = columns.flatten(0, 1).clamp_(max=self._slots.shape[1] - 1)
            requests, lengths = (
                each.repeat_interleave(self._draft.branches) for each in (requests, lengths)
            )
        slots = self._slots[requests[:, None], columns]
        if self.has_window_pool:
            step["window_table"] = self._pages(self.in_window_pool(slots))
        return step | {
            "cu_seqlens_q": starts.int(),
            "max_seqlen_q": queries,
            "kv_lens": (lengths + added if added else lengths).int(),
            "max_seqlen_k": longest,
            "page_table": self._pages(slots),
        }

    def describe_for_graph(self, batch: Any, capturing: bool) -> dict[str, Any]:
        """The same, in arrays whose addresses and shapes depend only on the batch's size."""
        foveal.check_faults(self._slots.device)  # A replay makes no call that would raise.
        step = self.describe(batch) | {"max_seqlen_k": self._slots.shape[1]}
        if capturing and batch.forward_mode.is_extend_without_speculative():
            step["max_seqlen_q"] = batch.positions.numel()  # A replay may have one long prompt.
        for name, value in step.items():
            if name in _TABLES:
                step[name] = self._fixed_table(name, len(value))
                step[name][:, : value.shape[1]] = value
            elif isinstance(value, torch.Tensor):
                key = (name, *value.shape)
                if key not in self._fixed:
                    self._fixed[key] = torch.empty_like(value)
                step[name] = self._fixed[key].copy_(value)
        return step

    def _fixed_table(self, name: str, rows: int) -> torch.Tensor:
        """Tables are large, so they share memory. SGLang captures its largest batch first."""
        if (name, rows) not in self._fixed:
            if len(self._table_memory.get(name, ())) < rows:
                shape = (rows, len(self._page_starts))
                self._table_memory[name] = self._page_starts.new_zeros(shape)
            self._fixed[name, rows] = self._table_memory[name][:rows]
        return self._fixed[name, rows]

    def _tree(self, mask: torch.Tensor | None, lengths: torch.Tensor, nodes: int) -> torch.Tensor:
        """[tokens, nodes], out of SGLang's flat mask. On a GPU its rows begin with the prefix."""
        if mask is None or mask.numel() == 0:  # A batch that is only captured.
            return lengths.new_ones((len(lengths) * nodes, nodes), dtype=torch.bool)
        has_prefix = default_tree_mask_mode() == TreeMaskMode.FULL_MASK
        row_ends = (lengths * has_prefix + nodes).repeat_interleave(nodes).cumsum(0)
        places = row_ends[:, None] + self._range(-nodes, 0)
        # A graph's padding has no part in the mask.
        return mask.flatten()[places.clamp_(max=mask.numel() - 1)].bool()

    def _pages(self, slots: torch.Tensor) -> torch.Tensor:
        return (slots // self._page_size if self._page_size > 1 else slots).int()

    def _range(self, *bounds: int) -> torch.Tensor:
        return torch.arange(*bounds, dtype=torch.int32, device=self._slots.device)
