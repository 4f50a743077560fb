// Which query and head each of a computing lane's two rows belongs to.
#pragma once

#include "cuda/device/kernels/hopper_attention/rings.h"

namespace foveal::cuda::prefill {

/// A row's place within its warpgroup's 64.
struct RowPlace {
  i32 query;
  i32 head;
};

FOVEAL_INLINE RowPlace place_of(const Params& params, int warp, int row_in_warp) {
  const int row = warp % 4 * 16 + row_in_warp;
  return {params.pack.quotient(row), params.pack.remainder(row)};
}

/// It may be empty, or end before it begins.
FOVEAL_INLINE Range queries_of(const Params& params, const Job& job, int group) {
  const i32 first = job.queries.begin + group * params.warpgroup_queries;
  return {first, lesser(first + params.warpgroup_queries, job.queries.end)};
}

struct Row {
  i32 query;
  i32 head;
  bool exists;  ///< If not, the row is computed from whatever is there, and never written.
};

FOVEAL_INLINE Row row_of(const Params& params, const Job& job, int warp, int half) {
  const RowPlace place = place_of(params, warp, lane_row(half));
  const Range queries = queries_of(params, job, warp / 4);
  const i32 query = queries.begin + place.query;
  return {query, job.head + place.head, query < queries.end};
}

}  // namespace foveal::cuda::prefill
