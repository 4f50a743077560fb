// Batched GEMM on DPAS, under any schedule.
//
// Each sub-group keeps 32 x 64 sums in registers and loads its own operands, by blocks. Those of a
// work-group share them through the core's cache, into which they prefetch the tile's together.
#include <array>
#include <tuple>

#include "ops/matmul/epilogue.h"
#include "runtime/sycl/device/xe_launch.h"
#include "tile/xe/results.h"

namespace foveal::oneapi::xe {

constexpr i32 kRows = XeMatmulBuild::kRows;
constexpr i32 kColumns = XeMatmulBuild::kColumns;
constexpr i32 kDepth = XeMatmulBuild::kDepth;
constexpr i32 kDown = kRows / kBlockRows;
constexpr i32 kAcross = kColumns / kLanes;
/// How many steps the prefetches run ahead.
constexpr i32 kLead = 3;

template <XeMatmulBuild kBuild>
class MatmulItem {
 public:
  FOVEAL_INLINE MatmulItem(const XeMatmulParams& params, const WorkItem& item)
      : params_(params),
        p_(params.problem),
        item_(item),
        down_(Group::sub_group() >> params.across_bits),
        across_(Group::sub_group() & ((1 << params.across_bits) - 1)),
        tile_(MatmulTiles(params.tiling).at(item.tile)) {
    tile_.row += down_ * kRows;
    tile_.column += across_ * kColumns;
  }

  FOVEAL_INLINE void run(Local<char> local) {
    if (tile_.row >= p_.m || tile_.column >= p_.n) return;
    multiply();
    write(local);
  }

 private:
  [[nodiscard]] FOVEAL_INLINE Surface surface_of(const Array& matrix, XeExtent extent) const {
    return {address_of(matrix, matrix.offset(tile_.outer, tile_.inner, 0), 2), extent};
  }

  /// 16 lines of 32 elements of one operand's step.
  struct Piece {
    Surface from;
    Vector<i32, 2> corner;  ///< Its element and its line.
    Vector<i32, 2> stride;  ///< To the next step's.
  };

  /// In the largest work-group, the sub-groups' pieces cover both operands once.
  [[nodiscard]] FOVEAL_INLINE Piece own_piece(const Surface& a, const Surface& b, i32 step) const {
    const bool of_a = (down_ + across_) % 2 == 0;
    const i32 index = (of_a ? across_ : down_) / 2;
    const i32 place = (of_a ? tile_.row : tile_.column) + index / 2 * 32;
    const i32 line = index % 2 * 16;
    Piece piece{b, {place, line}, {0, kDepth}};
    if (of_a) piece.from = a;
    if (of_a ? !kBuild.a_by_columns : kBuild.b_by_columns) {
      piece.corner = {0, place + line};
      piece.stride = {kDepth, 0};
    }
    piece.corner += step * piece.stride;
    return piece;
  }

  FOVEAL_INLINE void multiply() {
    const Surface a = surface_of(p_.a, params_.a);
    const Surface b = surface_of(p_.b, params_.b);
    Piece piece = own_piece(a, b, item_.steps.begin + kLead);
    for (i32 step = item_.steps.begin; step < item_.steps.end; ++step) {
      const i32 depth = step * kDepth;
      prefetch_lines<16>(piece.from, piece.corner[0], piece.corner[1]);
      piece.corner += piece.stride;
      if constexpr (kBuild.a_by_columns) {
        // Taking a's words apart needs registers, so this goes half as deep at a time.
        FOVEAL_UNROLL
        for (i32 half = 0; half < kDepth; half += XeBlock::kDepth) {
          Left left[kDown];
          load_left_from_columns(a, tile_.row, depth + half, left);
          load_left_from_columns(a, tile_.row + 2 * kBlockRows, depth + half, left + 2);
          add_products<1>(left, b, depth + half);
        }
      } else {
        Left left[2 * kDown];
        load_left_from_rows<kDown>(a, tile_.row, depth, left);
        add_products<2>(left, b, depth);
      }
    }
  }

  /// For kDeep runs of left operands.
  template <i32 kDeep>
  FOVEAL_INLINE void add_products(const Left* left, const Surface& b, i32 depth) {
    FOVEAL_UNROLL
    for (i32 across = 0; across < kAcross; across += 2) {
      const i32 column = tile_.column + across * kLanes;
      Right right[2 * kDeep];
      if constexpr (kBuild.b_by_columns) {
        FOVEAL_UNROLL
        for (i32 i = 0; i < 2 * kDeep; ++i) {
          right[i] = load_right_from_columns(b, depth + i % kDeep * XeBlock::kDepth,
                                             column + i / kDeep * kLanes);
        }
      } else {
        load_right_from_rows<kDeep>(b, depth, column, right);
      }
      FOVEAL_UNROLL
      for (i32 i = 0; i < 2 * kDeep; ++i) {
        sums_.add_product<kBuild.dtype>(across + i / kDeep, left + i % kDeep * kDown, right[i]);
      }
    }
  }

  [[nodiscard]] FOVEAL_INLINE Part<kColumns> part(i32 index) const {
    const i32 slot = p_.deterministic != 0 ? item_.slot(index) : item_.counter;
    return {params_.work, slot, params_.sub_groups(), kRows * kColumns};
  }

  FOVEAL_INLINE void store_part(i32 row, i32 column, Run sums) const {
    using Atomic = sycl::atomic_ref<float, sycl::memory_order::relaxed, sycl::memory_scope::device,
                                    sycl::access::address_space::global_space>;
    if (p_.deterministic != 0) {
      *part(item_.part).run(row, column) = sums;
      return;
    }
    FOVEAL_UNROLL
    for (i32 i = 0; i < kRun; ++i) Atomic(*part(item_.part).at(row, column + i)) += sums[i];
  }

  /// Of `bias` or `c`. Past the last column, it repeats that one.
  [[nodiscard]] FOVEAL_INLINE Run read_run(const Array& array, i32 row, i32 column) const {
    Run run;
    FOVEAL_UNROLL
    for (i32 i = 0; i < kRun; ++i) {
      const i64 offset = array.offset(tile_.outer, tile_.inner, row, lesser(column + i, p_.n - 1));
      run[i] = load_element(array, offset);
    }
    return run;
  }

  FOVEAL_INLINE void write(Local<char> local) {
    const Outlet outlet{local, lesser(p_.m - tile_.row, kRows), kColumns};
    static_assert(kColumns == kPanel);
    const i32 column = tile_.column + own_lane() * kRun;
    const Epilogue epilogue = Epilogue::of(p_);
    const Run bias = p_.bias ? read_run(p_.bias, 0, column) : Run(Epilogue::kNoBias);
    const auto finish = [&](i32 row, i32 /*own_column*/, Run sums) {
      row += tile_.row;
      Run run = epilogue.begin(sums, bias);
      if (p_.c) run = epilogue.add_c(run, read_run(p_.c, row, column));
      store_run(p_.out, p_.out.offset(tile_.outer, tile_.inner, row, column), p_.n - column, run);
    };
    outlet.drain</*kInterleaved=*/false>(sums_, [&](i32 row, i32 own_column, Run sums) {
      item_.parts == 1 ? finish(row, own_column, sums) : store_part(row, own_column, sums);
    });
    if (item_.parts == 1 || !arrives_last(params_.work, item_, params_.sub_groups())) return;
    outlet.merge(
        p_.deterministic != 0 ? item_.parts : 1, [&](i32 index) { return part(index); },
        [](i32, i32) { return Block(1); }, finish);
  }

  const XeMatmulParams& params_;
  const MatmulProblem& p_;
  const WorkItem& item_;
  i32 down_;  ///< This sub-group's place in its work-group.
  i32 across_;
  MatmulTile tile_;  ///< Its own corner.
  Sums<kDown, kAcross> sums_;
};

template <XeMatmulBuild kBuild>
struct Matmul {
  static constexpr i32 kLocalBytes =
      Outlet::kLocalBytes + round_up<i32>(sizeof(XeMatmulParams), 64);

  XeMatmulParams given;

  FOVEAL_INLINE void operator()(const Worker& worker) const {
    const XeMatmulParams& params = set_aside(worker.local + Outlet::kLocalBytes);
    const MatmulTiles tiles(params.tiling);
    SnakeDealer deal(worker.index, params.work.partition.workers);
    WorkQueue<MatmulTiles, SubGroup> queue(params.work.partition, tiles, worker.index);
    for (WorkItem item; queue.next(item, deal);) MatmulItem<kBuild>(params, item).run(worker.local);
  }

 private:
  /// In local memory. The compiler would work out all that follows from a kernel's arguments at its
  /// start, and keep that in registers which the products need.
  [[nodiscard]] FOVEAL_INLINE const XeMatmulParams& set_aside(Local<char> place) const {
    using Words = std::array<u64, sizeof given / sizeof(u64)>;
    auto to = reinterpret_cast<Local<u64>>(place);
    std::apply([&](auto... word) { ((*to++ = word), ...); }, __builtin_bit_cast(Words, given));
    meet();
    return *reinterpret_cast<const XeMatmulParams*>(static_cast<char*>(place));
  }
};

constexpr XeMatmulBuild kBuilds[] = {{Scalar::f16, false, false},  {Scalar::f16, false, true},
                                     {Scalar::f16, true, false},   {Scalar::f16, true, true},
                                     {Scalar::bf16, false, false}, {Scalar::bf16, false, true},
                                     {Scalar::bf16, true, false},  {Scalar::bf16, true, true}};

void launch_matmul(sycl::queue& queue, const XeMatmulParams& params) {
  with_build<kBuilds>(params.build, [&]<XeMatmulBuild kBuild> {
    launch(queue, params.work.partition.workers, params.sub_groups(), Matmul<kBuild>{params});
  });
}

}  // namespace foveal::oneapi::xe
