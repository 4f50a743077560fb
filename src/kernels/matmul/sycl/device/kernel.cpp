// Batched GEMM under any schedule.
//
// A work-group keeps a tile's sums in registers, and a step of A and of B in local memory. The
// parts of a split tile are stored apart and added in order by the last group to finish; without
// `deterministic` they are added to one tile with atomics, as they come.
#include "ops/matmul/epilogue.h"
#include "runtime/sycl/device/launch.h"
#include "tile/sycl/stage.h"
#include "tile/sycl/sums.h"
#include "tile/sycl/work.h"

namespace foveal::oneapi {
namespace {

template <SyclSums kSums>
class MatmulItem {
 public:
  FOVEAL_INLINE MatmulItem(const Group& group, const SyclMatmulParams& params, const WorkItem& item)
      : group_(group),
        params_(params),
        p_(params.problem),
        item_(item),
        tile_(MatmulTiles(params.tiling).at(item.tile)),
        rows_(lesser(p_.m - tile_.row, height())),
        columns_(lesser(p_.n - tile_.column, kColumns)) {}

  FOVEAL_INLINE void run() const {
    const SyclMatmulConfig& config = params_.config;
    const LocalMatrix a{group_.local<float>(), SyclTile::pitch(kDepth)};
    const LocalMatrix b{group_.local<float>(config.b_offset()), SyclTile::pitch(kColumns)};
    const i32 first_row = Group::first_row(kSums.rows);
    Sums<kSums> sums;
    for (i32 step = item_.steps.begin; step < item_.steps.end; ++step) {
      load_block(p_.a, {tile_.row, p_.m}, height(), {step * kDepth, p_.k}, kDepth, a);
      load_block(p_.b, {step * kDepth, p_.k}, kDepth, {tile_.column, p_.n}, kColumns, b);
      group_.meet();
      for (i32 panel = 0; panel * kSyclPanel < columns_ && first_row < rows_; ++panel) {
        const auto right = b.from(0, panel * kSyclPanel + Group::first_column());
        sums.add(panel, multiply<kSums.rows>(a.from(first_row, 0), right, kDepth));
      }
      group_.meet();
    }

    sums.drain(group_, group_.local<float>(), rows_, columns_, [&](i32 row, i32 column, float sum) {
      if (item_.parts == 1) return write(row, column, sum);
      float& stored = part(item_.part)[row * kColumns + column];
      if (p_.deterministic != 0) {
        stored = sum;
      } else {
        AtomicSum(stored).fetch_add(sum);
      }
    });
    if (item_.parts > 1 && arrives_last(group_, params_.work, item_)) merge();
  }

 private:
  using AtomicSum = sycl::atomic_ref<float, sycl::memory_order::relaxed, sycl::memory_scope::device,
                                     sycl::access::address_space::global_space>;
  static constexpr i32 kDepth = SyclMatmulConfig::kDepth;
  static constexpr i32 kColumns = kSums.panels * kSyclPanel;

  [[nodiscard]] FOVEAL_INLINE i32 height() const { return params_.config.tile.rows; }

  /// The ranges run from the block's corner to the matrix's end. Lines follow the shorter stride.
  FOVEAL_INLINE void load_block(Array matrix, Range rows, i32 height, Range columns, i32 width,
                                LocalMatrix to) const {
    Region region{height, width, columns};
    if (runs_down(matrix)) {
      std::swap(matrix.seq, matrix.dim);
      region = {width, height, rows, /*transposed=*/true};
      rows = columns;
    }
    stage(group_, matrix, region, to, [&](i32 line) {
      return Line{line < rows.size(),
                  matrix.offset(tile_.outer, tile_.inner, i64{rows.begin} + line)};
    });
  }

  [[nodiscard]] FOVEAL_INLINE float* part(i32 index) const {
    const i64 slot = p_.deterministic != 0 ? item_.slot(index) : item_.counter;
    return params_.work.parts + slot * height() * kColumns;
  }

  FOVEAL_INLINE void merge() const {
    const i32 parts = p_.deterministic != 0 ? item_.parts : 1;
    for (i32 place = group_.item(); place < rows_ * kColumns; place += group_.items()) {
      if (place % kColumns >= columns_) continue;
      float sum = 0;
      for (i32 index = 0; index < parts; ++index) sum += part(index)[place];
      write(place / kColumns, place % kColumns, sum);
    }
  }

  FOVEAL_INLINE void write(i32 row, i32 column, float sum) const {
    row += tile_.row;
    column += tile_.column;
    store(p_.out, p_.out.offset(tile_.outer, tile_.inner, row, column),
          finished(p_, sum, tile_.outer, tile_.inner, row, column));
  }

  const Group& group_;
  const SyclMatmulParams& params_;
  const MatmulProblem& p_;
  const WorkItem& item_;
  MatmulTile tile_;
  i32 rows_;  ///< Those of the tile that the result has.
  i32 columns_;
};

template <SyclSums kSums>
struct Matmul {
  SyclMatmulParams params;

  FOVEAL_INLINE void operator()(const Group& group) const {
    for_each_item(group, params.work, MatmulTiles(params.tiling),
                  [&](const WorkItem& item) { MatmulItem<kSums>(group, params, item).run(); });
  }
};

}  // namespace

void launch_matmul(sycl::queue& queue, const SyclMatmulParams& params) {
  const SyclTile& tile = params.config.tile;
  const Grid grid{params.work.partition.workers, tile.items(), params.config.local_bytes()};
  with_build<kSyclMatmulSums>(tile.sums,
                              [&]<SyclSums kSums> { launch(queue, grid, Matmul<kSums>{params}); });
}

}  // namespace foveal::oneapi
