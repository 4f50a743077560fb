#include "kernels/attention/cpu/backward.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>

#include "foveal/internal/limits.h"
#include "kernels/attention/cpu/gradient_tasks.h"
#include "kernels/attention/cpu/subnormals.h"
#include "ops/attention/validate.h"
#include "runtime/cpu/device.h"
#include "runtime/cpu/interrupt.h"
#include "runtime/cpu/parallel.h"

namespace foveal::cpu {
namespace {

using portable::ceil_div;
using portable::GradientSizes;
using portable::in_block;
using portable::summed;
using Kind = GradientTask::Kind;
using Use = GradientBlock::Use;

class Worker {
 public:
  /// `terms` has one for each entry of the LSE.
  Worker(Arena& arena, const GradientProblem& problem, i64 query_blocks, RowGradient* terms,
         Interruption& interruption)
      : g_(problem),
        p_(problem.forward),
        terms_(terms),
        interruption_(interruption),
        block_(arena, problem),
        query_sums_(arena.take<float>(query_blocks * block_.query_sums_size())),
        pool_(arena.take<float>(p_.page_table || p_.beam_table ? pool_size() : 0)),
        mask_sums_(arena.take<double>(g_.mask ? i64{kBlockQueries} * kBlockKeys : 0)) {}

  /// Of one head of one sequence.
  void find_terms(i64 index) {
    const Sequence s = sequence_of(p_, static_cast<i32>(index / p_.heads));
    const auto head = static_cast<i32>(index % p_.heads);
    for (i32 block = 0; block < query_blocks(s) && !interruption_.happened(); ++block) {
      block_.find_terms(s, head, queries_of(s, block), terms_of(s, head));
    }
  }

  void run(const GradientTask& task) {
    const Sequence s = sequence_of(p_, task.batch);
    switch (task.kind) {
      case Kind::whole:
        return run_whole(s, task.head);
      case Kind::keys:
        return run_keys(s, task.head, task.block, nullptr);
      case Kind::queries:
        return run_queries(s, task.head, task.block);
      case Kind::pool:
        return run_pool(task.head);
    }
  }

  void run_mask(i64 index) {
    const GradientSizes& own = g_.mask_sizes;
    const auto [batch, head, rows, columns] = mask_tile(own, kBlockQueries, kBlockKeys, index);
    std::fill_n(mask_sums_, i64{rows.size()} * kBlockKeys, 0.0);
    const Range batches = summed(batch, own.batch, p_.batch);
    const Range heads = summed(head, own.heads, p_.heads);
    for (i32 b = batches.begin; b < batches.end; ++b) {
      const Sequence s = sequence_of(p_, b);
      const Range queries = own.queries == 1 ? Range{0, s.q_len} : rows;
      const Range seen = keys_seen_by_any(p_, s, queries.begin, queries.end - 1);
      for (i32 h = heads.begin; h < heads.end; ++h) {
        add_to_mask(s, h, queries, own.keys == 1 ? seen : overlap(seen, columns));
      }
    }
    for (i32 row = 0; row < rows.size(); ++row) {
      for (i32 column = 0; column < columns.size(); ++column) {
        store(g_.mask, g_.mask.offset(batch, head, rows.begin + row, columns.begin + column),
              static_cast<float>(mask_sums_[row * kBlockKeys + column]));
      }
    }
  }

  void run_sink(i64 entry) {
    store_sink(g_, entry, static_cast<float>(share_of_sink<double>(g_, terms_, entry, 0, 1)));
  }

 private:
  [[nodiscard]] RowGradient* terms_of(const Sequence& s, i32 head) const {
    return terms_ + first_term(p_, s, head);
  }
  [[nodiscard]] i32 query_blocks(const Sequence& s) const {
    return ceil_div(s.q_len, kBlockQueries);
  }
  [[nodiscard]] Range queries_of(const Sequence& s, i32 block) const {
    return in_block({0, s.q_len}, block, kBlockQueries);
  }
  [[nodiscard]] i64 pool_offset(i64 row, i64 slot) const {
    return (row * p_.kv_extent + slot) * (p_.head_dim + p_.v_dim);
  }
  [[nodiscard]] i64 pool_size() const { return pool_offset(p_.kv_rows, 0); }

  void run_whole(const Sequence& s, i32 kv_head) {
    const i64 size = block_.query_sums_size();
    std::fill_n(query_sums_, i64{p_.group()} * query_blocks(s) * size, 0.0F);
    const Range blocks = blocks_of(keys_in_use(p_, s), kBlockKeys);
    for (i32 block = blocks.begin; block < blocks.end; ++block) {
      if (interruption_.happened()) return;
      run_keys(s, kv_head, block, query_sums_);
    }
    const float* sums = query_sums_;
    for (i32 head = kv_head * p_.group(); head < (kv_head + 1) * p_.group(); ++head) {
      for (i32 block = 0; block < query_blocks(s); ++block, sums += size) {
        block_.store_queries(s, head, queries_of(s, block), sums);
      }
    }
  }

  /// If there are `query_sums`, for each head of the group and each block, it adds to them too.
  void run_keys(const Sequence& s, i32 kv_head, i32 key_block, float* query_sums) {
    const Range keys = in_block(keys_in_use(p_, s), key_block, kBlockKeys);
    block_.load_keys(s, kv_head, keys);
    const Range blocks =
        blocks_of(queries_seeing_any(p_, s, keys.begin, keys.end - 1), kBlockQueries);
    for (i32 member = 0; member < p_.group(); ++member) {
      const i32 head = kv_head * p_.group() + member;
      for (i32 block = blocks.begin; block < blocks.end; ++block) {
        const bool sees =
            block_.differentiate(head, queries_of(s, block), terms_of(s, head), Use::all);
        if (!sees || query_sums == nullptr) continue;
        block_.add_to_queries(query_sums +
                              (i64{member} * query_blocks(s) + block) * block_.query_sums_size());
      }
    }
    if (!p_.page_table && !p_.beam_table) return block_.store_keys();
    const portable::Divisor page_size(p_.kv_extent);
    for (i32 key = keys.begin; key < keys.end; ++key) {
      const portable::KeySlot at = slot_of(p_, s, key, page_size);
      if (at.row >= 0) block_.add_key(key, pool_ + pool_offset(at.row, at.slot));
    }
  }

  void run_queries(const Sequence& s, i32 head, i32 query_block) {
    const Range queries = queries_of(s, query_block);
    std::fill_n(query_sums_, block_.query_sums_size(), 0.0F);
    const Range blocks =
        blocks_of(keys_seen_by_any(p_, s, queries.begin, queries.end - 1), kBlockKeys);
    for (i32 block = blocks.begin; block < blocks.end; ++block) {
      block_.load_keys(s, head / p_.group(), in_block(keys_in_use(p_, s), block, kBlockKeys));
      if (block_.differentiate(head, queries, terms_of(s, head), Use::queries)) {
        block_.add_to_queries(query_sums_);
      }
    }
    block_.store_queries(s, head, queries, query_sums_);
  }

  void run_pool(i32 kv_head) {
    std::fill_n(pool_, pool_size(), 0.0F);
    for (i32 batch = 0; batch < p_.batch; ++batch) run_whole(sequence_of(p_, batch), kv_head);
    for (i32 row = 0; row < p_.kv_rows; ++row) {
      for (i32 slot = 0; slot < p_.kv_extent; ++slot) {
        const auto write = [&](const portable::Array& to, const float* sums, i32 channels) {
          kernels().store(sums, 1, channels, address_of(to, to.offset(row, kv_head, slot)), to.dim,
                          to.dtype);
        };
        write(g_.k, pool_ + pool_offset(row, slot), p_.head_dim);
        write(g_.v, pool_ + pool_offset(row, slot) + p_.head_dim, p_.v_dim);
      }
    }
  }

  void add_to_mask(const Sequence& s, i32 head, Range queries, Range all_keys) {
    const i64 row_step = g_.mask_sizes.queries == 1 ? 0 : kBlockKeys;
    const i64 key_step = g_.mask_sizes.keys == 1 ? 0 : 1;
    const Range query_blocks = blocks_of(queries, kBlockQueries);
    const Range key_blocks = blocks_of(all_keys, kBlockKeys);
    for (i32 key_block = key_blocks.begin; key_block < key_blocks.end; ++key_block) {
      if (interruption_.happened()) return;
      const Range keys = in_block(all_keys, key_block, kBlockKeys);
      block_.load_keys(s, head / p_.group(), keys);
      for (i32 block = query_blocks.begin; block < query_blocks.end; ++block) {
        if (!block_.differentiate(head, queries_of(s, block), terms_of(s, head), Use::mask))
          continue;
        for (i32 query = block_.queries().begin; query < block_.queries().end; ++query) {
          const float* gradients = block_.gradients(query);
          double* sums =
              mask_sums_ + query % kBlockQueries * row_step + keys.begin % kBlockKeys * key_step;
          for (i32 key = 0; key < keys.size(); ++key) sums[key * key_step] += gradients[key];
        }
      }
    }
  }

  const GradientProblem& g_;
  const AttentionProblem& p_;
  RowGradient* terms_;
  Interruption& interruption_;
  GradientBlock block_;
  float* query_sums_;
  float* pool_;  ///< [row, slot, channel of K or V], for one KV head.
  double* mask_sums_;
};

void clear(const portable::Array& array, GradientSizes sizes, const Context& context) {
  static constexpr std::array<float, internal::kMaxHeadDim> kZeros{};
  if (!array || sizes.keys == 0) return;
  const i64 rows = i64{sizes.batch} * sizes.queries * sizes.heads;
  parallel_ranges(context, rows, 4096, [&](i64 begin, i64 end) {
    for (i64 row = begin; row < end; ++row) {
      const i64 token = row / sizes.heads;
      for (i32 first = 0; first < sizes.keys; first += kZeros.size()) {
        const i64 at =
            array.offset(token / sizes.queries, row % sizes.heads, token % sizes.queries, first);
        kernels().store(kZeros.data(), 1, std::min<i32>(sizes.keys - first, kZeros.size()),
                        address_of(array, at), array.dim, array.dtype);
      }
    }
  });
}

/// Tasks write only the tokens of sequences, and only the keys in use.
void clear_unwritten(GradientProblem& g, const planner::Call& call) {
  const AttentionProblem& p = g.forward;
  const bool empty = core::is_empty(p);
  if (empty || p.cu_seqlens_q) {
    clear(g.q, sizes_of_queries(p, p.head_dim), call.context);
  }
  if (empty || !p.uniform() || keys_in_use(p, uniform_sequence(p, 0)).size() < p.kv_extent) {
    clear(g.k, sizes_of_keys(p, p.head_dim), call.context);
    clear(g.v, sizes_of_keys(p, p.v_dim), call.context);
  }
  if (!empty) return;
  clear(g.mask, g.mask_sizes, call.context);
  clear(g.sinks, g.sinks_sizes, call.context);
}

}  // namespace

planner::Plan<GradientProblem> plan_backward(const GradientProblem& problem,
                                             const PlanOptions& options, int threads) {
  planner::Plan<GradientProblem> plan;
  plan.launches.emplace_back(clear_unwritten);
  const AttentionProblem& p = problem.forward;
  if (core::is_empty(p)) return plan;

  threads = std::min(threads, options.compute_units.value_or(threads));
  const auto tasks = std::make_shared<const GradientTasks>(p, options.schedule, threads);
  const i64 of_mask = problem.mask ? mask_tiles(problem.mask_sizes, kBlockQueries, kBlockKeys) : 0;
  const i64 of_sinks =
      problem.sinks ? i64{problem.sinks_sizes.batch} * problem.sinks_sizes.heads : 0;
  threads = static_cast<int>(std::clamp<i64>(std::ssize(tasks->list) + of_mask, 1, threads));

  Arena counted;
  Interruption unused;
  const Worker laid_out(counted, problem, tasks->query_blocks, nullptr, unused);
  const std::size_t scratch_bytes = counted.used();
  const std::size_t scratch = plan.reserve(scratch_bytes * threads);
  const std::size_t terms = plan.reserve(sizeof(RowGradient) * count_of_terms(p));

  plan.launches.emplace_back([=](const GradientProblem& g, const planner::Call& call) {
    Interruption interruption;
    const auto deal = [&](i64 count, const auto& work) {
      std::atomic<i64> next = 0;
      parallel_for(call.context, threads, [&](int thread) {
        [[maybe_unused]] const FlushSubnormals flush;
        Arena arena(call.workspace<char>(scratch + thread * scratch_bytes));
        Worker worker(arena, g, tasks->query_blocks, call.workspace<RowGradient>(terms),
                      interruption);
        for (i64 index = next++; index < count && !interruption.happened(); index = next++) {
          work(worker, index);
        }
      });
      interruption.throw_if_happened();
    };
    deal(i64{g.forward.batch} * g.forward.heads,
         [](Worker& worker, i64 index) { worker.find_terms(index); });
    const i64 listed = std::ssize(tasks->list);
    deal(listed + of_mask + of_sinks, [&](Worker& worker, i64 index) {
      if (index < listed) return worker.run(tasks->list[index]);
      index -= listed;
      index < of_mask ? worker.run_mask(index) : worker.run_sink(index - of_mask);
    });
  });
  return plan;
}

}  // namespace foveal::cpu
