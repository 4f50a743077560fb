// Stores a warpgroup's results through shared memory and TMA, in boxes.
//
// All blocks end their tiles at about the same time, so L2 takes a while to accept the boxes, and
// there are few buffers to hold them. To keep the tensor cores from waiting, the last boxes of a
// tile stay in registers until the next tile is under way. A worker's last tile has the idle
// stages for buffers.
#pragma once

#include "kernels/matmul/hopper/device/boxes.h"

namespace foveal::cuda::matmul {

template <Config kConfig>
class BoxWriter {
 public:
  FOVEAL_INLINE BoxWriter(const Params& p, u32 shared, i32 warpgroup)
      : p_(p), shared_(shared), warpgroup_(warpgroup) {}

  /// `at` is where the warpgroup's rows start. If `stages_are_idle`, their boxes' places are free.
  FOVEAL_INLINE void write(const Results<kConfig>& values, const MatmulTile& at,
                           bool stages_are_idle) {
    at_ = at;
    holds_boxes_ = kHeld > 0 && !stages_are_idle;
#pragma unroll
    for (i32 box = 0; box < kBoxes; ++box) {
      Box rounded;
      round(rounded, values[Grid::row_block(box)], box);
      if (box >= kBoxes - kHeld) held_[box - (kBoxes - kHeld)] = rounded;
      if (box < kBoxes - kHeld || stages_are_idle) send(rounded, box, stages_are_idle);
    }
  }

  /// Must come between two calls of write(), and after the last.
  FOVEAL_INLINE void send_held() {
    if (!holds_boxes_) return;
    holds_boxes_ = false;
#pragma unroll
    for (i32 i = 0; i < kHeld; ++i) send(held_[i], kBoxes - kHeld + i, false);
  }

  /// Shared memory must outlive the copies from it.
  FOVEAL_INLINE void drain() const {
    if (thread_in_warpgroup() == 0) tma_wait_store_reads();
  }

 private:
  using Grid = Boxes<kConfig, kConfig.store, kConfig.out>;

  static constexpr i32 kBoxes = Grid::kCount;
  static constexpr bool kFloats = kConfig.out == Scalar::f32;
  static constexpr i32 kBuffers = kConfig.box_buffers;
  static constexpr i32 kHeld = kConfig.held_boxes();

  struct Box {
    u32 words[Config::kBoxRegisters];
  };

  FOVEAL_INLINE static void round(Box& to, const Accumulator<kConfig.result_columns()>& from,
                                  i32 box) {
#pragma unroll
    for (i32 i = 0; i < Config::kBoxRegisters; ++i) {
      const float* sums = from.r + Grid::first_column(box) / 2;
      if constexpr (kFloats) {
        to.words[i] = i < Grid::width(box) / 2 ? bits_of(sums[i]) : 0;
      } else {
        to.words[i] =
            i < Grid::width(box) / 4 ? pack_pair<kConfig.out>(sums[2 * i], sums[2 * i + 1]) : 0;
      }
    }
  }

  FOVEAL_INLINE static void fill_floats(u32 buffer, const Box& from, i32 box) {
    auto* to = static_cast<char*>(__cvta_shared_to_generic(buffer));
#pragma unroll
    for (i32 i = 0; i < Config::kBoxRegisters; i += Grid::kByColumns ? 1 : 2) {
      if (column_of(i) >= Grid::width(box)) break;
      void* place = to + Grid::float_place(i, Grid::width(box));
      if constexpr (Grid::kByColumns) {
        *static_cast<u32*>(place) = from.words[i];
      } else {
        *static_cast<uint2*>(place) = {from.words[i], from.words[i + 1]};
      }
    }
  }

  FOVEAL_INLINE static void fill_matrices(u32 buffer, const Box& from, i32 box) {
#pragma unroll
    for (i32 group = 0; group < Grid::kColumns / 8; group += 2) {
      if (group * 8 >= Grid::width(box)) break;
      // An odd group at the end is written twice.
      const i32 next = (group + 1) * 8 < Grid::width(box) ? 1 : 0;
      const u32* pairs = from.words + 2 * group;
      store_matrices<Grid::kByColumns>(
          buffer + Grid::matrix_row(group + lane_index() / 16 * next, Grid::width(box)), pairs[0],
          pairs[1], pairs[2 * next], pairs[2 * next + 1]);
    }
  }

  FOVEAL_INLINE u32 idle_buffer(i32 box) const {
    if constexpr (kConfig.ends_in_own_rows()) {
      const i32 row =
          (warpgroup_ * kConfig.row_blocks() + Grid::row_block(box)) * Config::kBlockRows;
      return SharedTile<kConfig.a_shape()>{shared_}[box % Grid::kAcross].from(row).address;
    }
    return shared_ + (warpgroup_ * kBoxes + box) * Config::kBoxBytes;
  }

  FOVEAL_INLINE void send(const Box& from, i32 box, bool through_stages) const {
    const NamedBarrier<kWarpgroupThreads> warpgroup{1U + warpgroup_};
    const bool leads = thread_in_warpgroup() == 0;
    u32 buffer = idle_buffer(box);
    if constexpr (kBuffers > 0) {
      if (!through_stages) {
        buffer = shared_ + kConfig.boxes_offset() +
                 (warpgroup_ * kBuffers + box % kBuffers) * Config::kBoxBytes;
        if (leads && box == 0) tma_wait_store_reads();
        if (leads && box >= kBuffers) tma_wait_store_reads<kBuffers - 1>();
        if (box == 0 || box >= kBuffers) warpgroup.sync();
      }
    }
    kFloats ? fill_floats(buffer, from, box) : fill_matrices(buffer, from, box);
    fence_async_proxy();
    warpgroup.sync();
    if (!leads) return;
    const TensorMap& map = Grid::width(box) == Grid::kColumns ? p_.out : p_.narrow_out;
    Coordinates at = Grid::coordinates(at_, box);
    tma_store(map, at, buffer);
    if constexpr (kFloats && Grid::kByColumns) {
      at.x += Grid::kColumns;
      tma_store(map, at, buffer + Config::kBoxBytes / 2);
    }
    tma_commit_stores();
  }

  const Params& p_;
  u32 shared_;
  i32 warpgroup_;
  MatmulTile at_;
  bool holds_boxes_ = false;
  Box held_[greater(kHeld, 1)];
};

}  // namespace foveal::cuda::matmul
