// The CPU's matmul kernel. It takes any tile; these are the ones worth weighing.
#include <algorithm>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "kernels/matmul/cpu/config.h"
#include "kernels/matmul/cpu/launch.h"
#include "kernels/registry.h"
#include "ops/matmul/groups.h"
#include "tile/simd/costs.h"

namespace foveal::planner {
namespace {

using cpu::kPackedWords;
using portable::ceil_div;
using portable::MatmulProblem;
using portable::round_up;

constexpr int kBand = 4;

CpuCore core_for(const MatmulSearch& search) {
  return {search.device, cpu::may_multiply_in_bf16(search.problem)};
}

/// The side, at most `limit`, that cuts `extent` most evenly.
int even_side(int extent, int limit, int multiple) {
  return std::min(round_up(ceil_div(extent, ceil_div(extent, limit)), multiple), extent);
}

int step_depth(const MatmulProblem& p, const CpuCore& core, bool streamed) {
  constexpr int kGroup = cpu::Bytes::kGroup;
  const int most =
      streamed ? cpu::streamed_depth(p) : kPackedWords * (core.bf16_products() ? 2 : 1);
  if (!cpu::is_quantised(p) && !scales_b_first(p)) return even_side(std::max(p.k, 1), most, 32);
  // Any tile may turn out to have few rows, and then its steps must start a group of scales.
  if (!streamed) return std::lcm(most, kGroup);
  return round_up(even_side(std::max(p.k, 1), most, 32), kGroup);
}

void offer_tile(MatmulSearch& search, Tile tile) {
  const MatmulProblem& p = search.problem;
  const CpuCore core = core_for(search);
  const bool streamed = cpu::streams(p, tile.rows);
  const bool integers = streamed && cpu::multiplies_integers(p);
  const int depth = step_depth(p, core, streamed);

  MatmulChoice build;
  build.summary.kernel = "cpu_matmul";
  build.summary.variant = integers   ? "int16, streamed"
                          : streamed ? "float32, streamed"
                                     : core.products();
  build.summary.tile = tile;
  build.tiling = p.offsets ? tile_groups(p, tile.rows, tile.columns, depth)
                           : tile_matmul(p, tile.rows, tile.columns, depth, kBand);

  // Groups are taken to be even. The costs are means over the list, empty tiles included.
  const double blocks = build.tiling.row_blocks;
  const double used = p.offsets ? std::min(p.m / blocks, 1.0) : 1;
  const double rows = p.offsets ? p.m / blocks : std::min(tile.rows, p.m);
  const int halves = p.n / result_columns(p);
  const double columns = halves * round_up(std::min(tile.columns, result_columns(p)), core.lanes());
  const double read = core.read(
      depth * (halves * rows * bytes_of(p.a.dtype) + used * columns * bytes_per_weight(p)));
  const double products = rows * columns * depth / (integers ? 2 : 1);
  ItemCosts& costs = build.costs;
  costs.steps_vary = static_cast<bool>(p.offsets);
  costs.step_us = streamed ? std::max(core.streamed_products(products), read) +
                                 core.pass(halves * rows * depth, 4)
                           : core.panel_products(products) + read;
  costs.item_us = 0.1 + core.read(rows * columns * bytes_of(p.out.dtype));
  costs.store_part_us = core.read(rows * columns * sizeof(float)) / 2;
  costs.merge_part_us = core.read(rows * columns * sizeof(float));
  const portable::CpuConfig config{core.bf16_products() && !streamed, depth};
  offer_on_cpu(search, build, config, config, cpu::add_launches);
}

std::vector<Tile> tiles_for(const MatmulSearch& search) {
  const MatmulProblem& p = search.problem;
  std::vector<Tile> tiles;
  const auto add = [&](Tile tile) {
    if (std::find(tiles.begin(), tiles.end(), tile) == tiles.end()) tiles.push_back(tile);
  };
  const int n = result_columns(p);
  if (cpu::streams(p, p.m)) {
    const bool lines_along_n = p.b_packing == 0 && row_major(p.b);
    const int widest = lines_along_n ? 2048 : cpu::is_quantised(p) ? 1024 : 256;
    for (const int limit : {widest, widest / 4}) add({p.m, even_side(n, limit, 16)});
    return tiles;
  }
  for (int side = CpuCore::kPanelMultiple; side <= 768; side *= 2) {
    // The left block is read again for each panel, from L2.
    if (2.0 * side * kPackedWords * sizeof(float) > 1.2 * core_for(search).cache_bytes() &&
        !tiles.empty()) {
      break;
    }
    for (const int columns : {side / 2, side}) {
      add({even_side(p.m, side, 32),
           even_side(n, std::max(columns, CpuCore::kPanelMultiple), CpuCore::kPanelMultiple)});
    }
  }
  return tiles;
}

void offer_cpu_matmul(MatmulSearch& search) {
  const std::optional<Tile>& forced = search.options.tile;
  if (!forced) {
    for (const Tile tile : tiles_for(search)) offer_tile(search, tile);
  } else if (std::max(forced->rows, forced->columns) <= CpuCore::kLongestSide) {
    offer_tile(search, *forced);
  } else {
    search.refuse("cpu_matmul: tile has a side above " + std::to_string(CpuCore::kLongestSide));
  }
}

}  // namespace

extern const MatmulKernel kCpuMatmul{offer_cpu_matmul};

}  // namespace foveal::planner
