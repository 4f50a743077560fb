// The CPU's matmul kernel. It takes any tile; these are the ones worth weighing.
#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "kernels/matmul/cpu/launch.h"
#include "kernels/registry.h"
#include "tile/simd/costs.h"

namespace foveal::planner {
namespace {

using portable::ceil_div;
using portable::kCpuFewRows;
using portable::MatmulProblem;
using portable::round_up;

/// The words of depth in a step: one panel of b is then half of L1, or less.
constexpr int kPackedWords = 192;
/// The elements in a streamed line of b, at most.
constexpr int kStreamedLength = 2048;
constexpr int kStreamedLines = 64;
constexpr int kBand = 4;

CpuCore core_for(const MatmulSearch& search) {
  return {search.device, search.problem.a.dtype == portable::Scalar::bf16};
}

/// The side, at most `limit`, that cuts `extent` most evenly.
int even_side(int extent, int limit, int multiple) {
  return std::min(round_up(ceil_div(extent, ceil_div(extent, limit)), multiple), extent);
}

void offer_tile(MatmulSearch& search, Tile tile) {
  const MatmulProblem& p = search.problem;
  const CpuCore core = core_for(search);
  const bool streamed = tile.rows <= kCpuFewRows;
  const int most_depth = !streamed        ? kPackedWords * (core.bf16_products() ? 2 : 1)
                         : row_major(p.b) ? kStreamedLines
                                          : kStreamedLength;
  const int depth = even_side(std::max(p.k, 1), most_depth, 32);

  MatmulChoice build;
  build.summary.kernel = "cpu_matmul";
  build.summary.variant = streamed ? "float32, streamed" : core.products();
  build.summary.tile = tile;
  build.tiling = tile_matmul(p, tile.rows, tile.columns, depth, kBand);

  const double rows = std::min(tile.rows, p.m);
  const double columns = round_up(std::min(tile.columns, p.n), core.lanes());
  const double read = core.read((rows + columns) * depth * bytes_of(p.a.dtype));
  ItemCosts& costs = build.costs;
  costs.step_us = streamed ? std::max(core.streamed_products(rows * columns * depth), read)
                           : core.panel_products(rows * columns * depth) + read;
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
  if (p.m <= kCpuFewRows) {
    const int widest = row_major(p.b) ? kStreamedLength : 4 * kStreamedLines;
    for (const int limit : {widest, widest / 4}) add({p.m, even_side(p.n, limit, 16)});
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
           even_side(p.n, std::max(columns, CpuCore::kPanelMultiple), CpuCore::kPanelMultiple)});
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
