// The builds of Hopper's prefill kernel that can run a problem, and what each costs.
#include "portable/configs/hopper_attention.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <sstream>

#include "plan/families.h"
#include "plan/repack.h"

namespace foveal::planner {
namespace {

using portable::Array;
using portable::AttentionProblem;
using portable::ceil_div;
using portable::round_up;
using portable::Scalar;
using Config = portable::HopperAttentionConfig;

constexpr int kLargestHead = 256;

bool is_indirect(const AttentionProblem& p) { return p.page_table || p.beam_table; }

/// TMA needs one contiguous axis, and the other strides to be forward multiples of 16 bytes.
bool tma_loads(const Array& array, std::int64_t contiguous, std::int64_t other) {
  const auto fits = [&](std::int64_t stride) {
    const std::int64_t bytes = stride * portable::bytes_of(array.dtype);
    return bytes >= 0 && bytes % 16 == 0 && bytes < (std::int64_t{1} << 40);
  };
  return array.alignment == 16 && contiguous == 1 && fits(other) && fits(array.head) &&
         fits(array.batch);
}

bool loads_by_rows(const Array& array) { return tma_loads(array, array.dim, array.seq); }
bool loads_transposed(const Array& array) { return tma_loads(array, array.seq, array.dim); }

const char* refusal(const AttentionProblem& p) {
  if (p.q.dtype != Scalar::f16 && p.q.dtype != Scalar::bf16) return "needs f16 or bf16 queries";
  if (p.k.dtype != p.q.dtype || p.q_scale || p.k_scale || p.v_scale) {
    return "does not read quantised caches";
  }
  if (std::max(p.head_dim, p.v_dim) > kLargestHead) return "takes head sizes up to 256";
  if (is_indirect(p) && !(loads_by_rows(p.k) && loads_by_rows(p.v))) {
    return "needs a paged or beam cache's rows contiguous and aligned to 16 bytes";
  }
  return nullptr;
}

/// A transposed box must start on a multiple of 16 bytes, which a sequence's own start need not be.
std::vector<std::string> copies_for(const AttentionProblem& p) {
  const bool keys_start_anywhere = p.cu_seqlens_k || p.kv_starts;
  std::vector<std::string> copies;
  const auto check = [&](const char* name, const Array& array, bool starts_anywhere) {
    if (!loads_by_rows(array) && (starts_anywhere || !loads_transposed(array))) {
      copies.emplace_back(name);
    }
  };
  check("q", p.q, static_cast<bool>(p.cu_seqlens_q));
  if (p.kv_len > 0) {
    check("k", p.k, keys_start_anywhere);
    check("v", p.v, keys_start_anywhere);
  }
  return copies;
}

/// All that the problem alone decides.
Config features_of(const AttentionProblem& p) {
  const bool additive = p.mask && p.mask.dtype != Scalar::boolean;
  const bool keys_aligned = !p.kv_starts || p.page_table;
  Config c;
  c.dtype = p.q.dtype;
  c.out_dtype = p.out.dtype;
  c.mask_dtype = p.mask.dtype;
  c.head_dim = round_up(p.head_dim, 16);
  c.v_dim = round_up(p.v_dim, 8);
  c.mask_stages = p.mask && keys_aligned && loads_by_rows(p.mask) ? 2 : 0;
  c.q_transposed = !loads_by_rows(p.q);
  c.k_transposed = p.kv_len > 0 && !loads_by_rows(p.k);
  c.v_transposed = p.kv_len > 0 && !loads_by_rows(p.v);
  c.vector_stores = p.out.dtype != Scalar::f32 && p.v_dim % 8 == 0 && has_aligned_rows(p.out);
  c.softcap = p.softcap > 0;
  c.alibi = static_cast<bool>(p.alibi);
  // Only a positive scale keeps the largest product the largest score.
  c.natural_scores = additive || c.alibi || (!c.softcap && !std::isnormal(std::max(p.scale, 0.0F)));
  c.sinks = static_cast<bool>(p.sinks);
  c.indirect = is_indirect(p);
  c.ragged = p.kv_lens || p.cu_seqlens_k || p.kv_starts || p.kv_len < p.kv_extent;
  return c;
}

/// Takes the deepest rings that shared memory holds. False if it does not hold the shallowest.
bool fit_stages(Config& c, const DeviceModel& device) {
  constexpr int kReservedPerBlock = 1024;
  const std::int64_t room =
      (device.shared_memory_bytes + kReservedPerBlock) / c.blocks_per_unit - kReservedPerBlock;
  const auto grow = [&](int& stages, int most) {
    while (stages < most && (++stages, c.shared_bytes() <= room || (--stages, false))) {
    }
  };
  c.q_stages = 1;
  c.kv_stages = 2;
  if (c.shared_bytes() > room) return false;
  if (!c.q_in_registers) grow(c.q_stages, 2);
  grow(c.kv_stages, 3);
  grow(c.q_stages, 2);
  grow(c.kv_stages, 4);
  grow(c.q_stages, 3);
  return true;
}

/// The share of a GQA group that leaves the fewest tiles; of equals, the largest.
int best_pack(const AttentionProblem& p, const Config& c) {
  if (c.q_transposed) return 1;
  int best = 1;
  std::int64_t fewest = INT64_MAX;
  for (int pack = 1; pack <= std::min(p.group(), Config::kWarpgroupRows); ++pack) {
    if (p.group() % pack != 0) continue;
    const int queries = Config::kWarpgroupRows / pack * c.warpgroups * c.cluster;
    const std::int64_t tiles = std::int64_t{portable::query_blocks(p, queries)} * (p.heads / pack);
    if (tiles <= fewest) best = pack;
    fewest = std::min(fewest, tiles);
  }
  return best;
}

ItemCosts costs_of(const AttentionProblem& p, const Config& c, const DeviceModel& device) {
  const double tensor = c.keys * (c.head_dim + c.v_dim) / 32.0;
  const double softmax = c.keys * (c.softcap ? 8.5 : 4.6);
  const double alone = c.overlapped ? std::max(tensor, tensor / 2 + softmax) : tensor + softmax;
  const int groups = c.warpgroups * c.blocks_per_unit;
  const double step = std::max({groups * tensor * 1.1, groups * softmax, alone + 200});
  const double us = 1e-3 / 1.75;
  const double part_us = 0.3 * c.warpgroups * c.v_dim / 128;
  return {.step_us = step * us,
          .item_us = 0.3,
          .store_part_us = 1.2 + part_us,
          .merge_part_us = 0.3 + part_us,
          .launch_us = 3,
          .floor_us = memory_floor_us(p, device)};
}

std::string variant_of(const Config& c, int pack) {
  std::ostringstream s;
  s << c.warpgroups << ',' << c.keys << ',' << c.cluster << ',' << c.q_in_registers << ','
    << c.overlapped << ',' << c.hopeful << ',' << c.turns << ',' << c.blocks_per_unit << " p" << pack;
  return s.str();
}

void offer_build(AttentionSearch& search, Config c, const std::vector<std::string>& copies) {
  const AttentionProblem& p = search.problem;
  if (c.cluster > 1 && (c.indirect || c.ragged || c.k_transposed || c.v_transposed)) return;
  if (c.q_transposed) c.q_in_registers = false;
  if (!fit_stages(c, search.device)) return;
  const int pack = best_pack(p, c);
  const int queries = Config::kWarpgroupRows / pack * c.warpgroups * c.cluster;

  AttentionChoice build;
  build.summary = {.kernel = "hopper_attention",
                   .variant = variant_of(c, pack),
                   .tile = {c.rows(), c.keys},
                   .stages = c.kv_stages};
  build.summary.workers = search.device.compute_units * c.blocks_per_unit / c.cluster;
  build.tiling =
      portable::tile_attention(p, pack, queries, c.keys, section_width(p, search.device, pack));
  build.dealt_on_demand = c.cluster == 1;
  build.costs = costs_of(p, c, search.device);
  build.costs.launch_us += repack(p, copies).time_us(search.device);
  build.config = c;
  build.copies = copies;
  if (build.summary.workers > 0) search.offer(build);
}

}  // namespace

void offer_hopper_attention(AttentionSearch& search) {
  if (const char* reason = refusal(search.problem)) {
    search.refuse(std::string("hopper_attention: ") + reason);
    return;
  }
  const std::vector<std::string> copies = copies_for(search.problem);
  const Config features = features_of(repack(search.problem, copies).problem);
  const char* lab = std::getenv("FOVEAL_LAB");
  const int widest = std::max(features.head_dim, features.v_dim);
  std::istringstream in(lab != nullptr  ? lab
                        : widest <= 64  ? "0 3 128 1 0 0 1 1 1  0 2 128 1 1 0 1 1 1  0 1 128 1 0 1 0 0 1"
                        : widest <= 128 ? "0 2 128 1 0 0 1 1 1  0 1 128 1 0 1 0 0 1 0 2 64 1 0 0 1 1 1"
                                        : "0 2 80 1 0 0 0 1 1  0 1 64 1 0 1 0 0 1 0 1 32 1 0 1 0 0 1");
  Config c = features;
  for (int dim = 0; in >> dim >> c.warpgroups >> c.keys >> c.cluster >> c.q_in_registers >>
                    c.overlapped >> c.hopeful >> c.turns >> c.blocks_per_unit;) {
    if (dim == 0 || dim == search.problem.head_dim) offer_build(search, c, copies);
  }
}

}  // namespace foveal::planner
