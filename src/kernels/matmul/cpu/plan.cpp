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
/// Low tiles make bands of this many rows, so that they find b in the last cache.
constexpr int kBandRows = 768;

CpuCore core_for(const MatmulSearch& search) {
  return {search.device, cpu::may_multiply_in_bf16(search.problem)};
}

/// The most rows that b is streamed past. A scale for each of b's rows rules that out.
int few_rows(const MatmulProblem& p, const CpuCore& core) {
  if (p.b_scale.seq != 0 && p.b_blocks.row_shift == 0) return 0;
  const bool short_columns = cpu::has_dense_columns(p) && p.k < cpu::kLongColumn;
  if (core.bf16_products() || core.lanes() == 4 || short_columns) return portable::kCpuFewRows;
  if (cpu::multiplies_integers(p)) return cpu::kFewWholeRows;
  const bool e4m3 = p.b.dtype == portable::Scalar::e4m3 && cpu::has_dense_columns(p);
  return e4m3 ? cpu::kFewE4m3Rows : portable::kCpuFewRows;
}

/// The side, at most `limit`, that cuts `extent` most evenly.
int even_side(int extent, int limit, int multiple) {
  return std::min(round_up(ceil_div(extent, ceil_div(extent, limit)), multiple), extent);
}

int step_depth(const MatmulProblem& p, const CpuCore& core, bool streamed) {
  constexpr int kGroup = cpu::Columns::kDepth;
  const int k = std::max(p.k, 1);
  if (streamed) return round_up(even_side(k, cpu::streamed_depth(p), 1), kGroup);
  const int most = kPackedWords * (core.bf16_products() ? 2 : 1);
  // Any tile may turn out to have few rows, and then its steps must start a group of scales.
  return cpu::is_quantised(p) || scales_b_first(p) ? std::lcm(most, kGroup)
                                                   : even_side(k, most, 32);
}

void offer_tile(MatmulSearch& search, Tile tile) {
  const MatmulProblem& p = search.problem;
  const CpuCore core = core_for(search);
  const bool streamed = tile.rows <= few_rows(p, core);
  const bool swapped = !streamed && tile.rows <= cpu::some_rows(p, core.bf16_products());
  const bool integers = streamed && cpu::multiplies_integers(p) && core.lanes() > 4;
  const int depth = step_depth(p, core, streamed);
  const int band = std::max(kBand, kBandRows / tile.rows);

  MatmulChoice build;
  build.summary.kernel = "cpu_matmul";
  build.summary.variant = integers   ? "int16, streamed"
                          : streamed ? "float32, streamed"
                          : swapped  ? "float32, swapped"
                                     : core.products();
  build.summary.tile = tile;
  build.tiling = p.offsets ? tile_groups(p, tile.rows, tile.columns, depth)
                           : tile_matmul(p, tile.rows, tile.columns, depth, band);

  // The costs are means over the tiles, empty ones included. Groups are taken to be even.
  // But if the last, lower tiles are too few for the last round, some worker has only full ones.
  const int last_tiles = build.tiling.count / build.tiling.row_blocks;
  const int last_round = (build.tiling.count - 1) % search.device.compute_units + 1;
  const double rows = !p.offsets && last_tiles < last_round
                          ? std::min(tile.rows, p.m)
                          : static_cast<double>(p.m) / build.tiling.row_blocks;
  const double used = std::min(rows, 1.0);
  const double columns =
      static_cast<double>(round_up(p.n, core.lanes())) / column_blocks(build.tiling);
  const int halves = p.n / result_columns(p);
  const double a_elements = halves * rows * depth;
  const double b_elements = used * columns * depth;
  const double a_us = core.read(a_elements * bytes_of(p.a.dtype)) + core.pass(a_elements, 4);
  const double b_us = core.read(b_elements * bytes_per_weight(p));
  const double products = rows * columns * depth / (integers ? 2 : 1);
  // Swapped, 8-bit columns are widened in a pass of their own, and a tall tile's shallow panels
  // make its sums join more often.
  const double swap_us =
      core.pass(cpu::is_quantised(p) ? b_elements : 0, 3) +
      core.pass(products / cpu::swapped_depth(std::min(tile.rows, cpu::kSomeRows)), 10);
  // Streamed, a step's first columns come with nothing to prefetch them.
  const double start_us = core.read(used * cpu::kBlock * depth * bytes_per_weight(p));
  ItemCosts& costs = build.costs;
  costs.steps_vary = static_cast<bool>(p.offsets);
  costs.step_us =
      a_us + (streamed  ? std::max(core.streamed_products(products), b_us) + start_us
              : swapped ? std::max(core.panel_products(products), b_us) + swap_us
                        : core.panel_products(products) + b_us + core.pass(b_elements, 2));
  costs.item_us = 0.1 + core.read(rows * columns * bytes_of(p.out.dtype));
  costs.store_part_us = core.read(rows * columns * sizeof(float)) / 2;
  costs.merge_part_us = core.read(rows * columns * sizeof(float));
  const portable::CpuConfig config{core.bf16_products() && !streamed, depth, few_rows(p, core)};
  offer_on_cpu(search, build, config, config, cpu::add_launches);
}

std::vector<Tile> tiles_for(const MatmulSearch& search) {
  const MatmulProblem& p = search.problem;
  const CpuCore core = core_for(search);
  std::vector<Tile> tiles;
  const auto add = [&](Tile tile) {
    if (std::find(tiles.begin(), tiles.end(), tile) == tiles.end()) tiles.push_back(tile);
  };
  const int n = result_columns(p);
  if (p.m <= few_rows(p, core)) {
    const int widest = cpu::streamed_depth(p) == cpu::kStreamedLines ? 2048 : 1024;
    for (const int limit : {widest, widest / 4, widest / 16}) add({p.m, even_side(n, limit, 16)});
    return tiles;
  }
  // With AVX2, integers outrun panels of floats however many rows there are. f16 rows too often
  // stay in floats.
  if (few_rows(p, core) == cpu::kFewWholeRows && core.lanes() == 8 && !p.offsets &&
      p.a.dtype != portable::Scalar::f16) {
    for (const int limit : {256, 1024}) add({even_side(p.m, 32, 4), even_side(n, limit, 16)});
  }
  for (int side = CpuCore::kPanelMultiple; side <= 768; side *= 2) {
    // The left block is read again for each panel, from L2.
    if (2.0 * side * kPackedWords * sizeof(float) > 1.2 * core.cache_bytes() && !tiles.empty())
      break;
    for (const int columns : {side / 2, side}) {
      add({even_side(p.m, side, 32),
           even_side(n, std::max(columns, CpuCore::kPanelMultiple), CpuCore::kPanelMultiple)});
    }
  }
  for (int rows = cpu::some_rows(p, core.bf16_products()); rows >= 48; rows /= 2) {
    if (rows < cpu::kSomeRows && p.m <= 2 * rows) continue;  // The last tile could be narrow.
    for (const int limit : {512, 1024}) add({even_side(p.m, rows, 24), even_side(n, limit, 16)});
  }
  return tiles;
}

bool has_too_many(const MatmulProblem& p, Tile tile) {
  const double row_blocks = ceil_div(p.m, tile.rows) + std::max(p.groups - 1, 0);
  return row_blocks * ceil_div(p.n, tile.columns) * p.outer_batch * p.inner_batch > 1 << 30;
}

void offer_cpu_matmul(MatmulSearch& search) {
  const std::optional<Tile>& forced = search.options.tile;
  if (!forced) {
    for (const Tile tile : tiles_for(search)) offer_tile(search, tile);
  } else if (std::max(forced->rows, forced->columns) > CpuCore::kLongestSide) {
    search.refuse("cpu_matmul: tile has a side above " + std::to_string(CpuCore::kLongestSide));
  } else if (has_too_many(search.problem, *forced)) {
    search.refuse("cpu_matmul: tile would cut the result into more than 2^30 tiles");
  } else {
    offer_tile(search, *forced);
  }
}

}  // namespace

extern const MatmulKernel kCpuMatmul{.offer = offer_cpu_matmul, .takes_special_forms = true};

}  // namespace foveal::planner
