// Attention for a tile with few rows for each KV head.
//
// K and V are read once, where they lie, for all the rows of a GQA group. While a step's K is
// multiplied its V is prefetched, and then the next step's K. Where heads are neighbours in memory
// a tile takes several KV heads, so that the cache is read in order.
#pragma once

#include "kernels/attention/cpu/cache_reader.h"
#include "kernels/attention/cpu/result.h"
#include "kernels/attention/cpu/tile_functions.h"

namespace foveal::cpu {

class Decode {
 public:
  Decode(Arena& arena, const AttentionProblem& problem, const AttentionTiling& tiling,
         TileRows& rows);

  /// For the tile that `rows` has entered, which has at most kCpuFewRows for each KV head.
  void run(Range steps, const PartialResult& result);

 private:
  /// sums += rows @ what `reader` has located, for each KV head; meanwhile `next` is prefetched.
  void multiply(float* rows, i64 pitch, CacheReader& reader, Prefetcher next, float* sums,
                i64 sums_pitch);
  void weigh(Range keys, bool biased, const PartialResult& result);

  const AttentionProblem& p_;
  TileRows& rows_;
  const Kernels& kernels_;
  i32 capacity_;

  i64 q_pitch_;
  i64 scores_pitch_;
  StreamMultiplier multiplier_;
  CacheReader k_reader_;
  CacheReader v_reader_;

  float* q_;
  float* scores_;
  float* bias_;
  float* keep_;
  TileFunctions functions_;
};

}  // namespace foveal::cpu
