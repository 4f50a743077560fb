// Decode problems with no data, to plan and compile.
#pragma once

#include "ops/attention/problem.h"

namespace foveal::testing {

struct DecodeShape {
  int batch = 4;
  int heads = 32;
  int kv_heads = 8;
  int q_len = 1;
  int kv_len = 8192;
  int head_dim = 128;
  int v_dim = head_dim;
  portable::Scalar q = portable::Scalar::bf16;
  portable::Scalar cache = q;
};

/// A row-major [batch, seq, heads, dim] array.
inline portable::Array dense_array(portable::Scalar dtype, long seq, long heads, long dim) {
  return {nullptr, seq * heads * dim, dim, heads * dim, 1, dtype, 16};
}

/// Over a contiguous cache. A `v_dim` below `head_dim` makes it latent attention.
inline portable::AttentionProblem decode_problem(const DecodeShape& s) {
  portable::AttentionProblem p;
  const bool latent = s.v_dim < s.head_dim;
  p.q = dense_array(s.q, s.q_len, s.heads, s.head_dim);
  p.k = dense_array(s.cache, s.kv_len, s.kv_heads, s.head_dim);
  p.v = latent ? p.k : dense_array(s.cache, s.kv_len, s.kv_heads, s.v_dim);
  p.out = dense_array(portable::Scalar::bf16, s.q_len, s.heads, s.v_dim);
  p.batch = p.kv_rows = s.batch;
  p.heads = s.heads;
  p.kv_heads = s.kv_heads;
  p.head_dim = s.head_dim;
  p.v_dim = s.v_dim;
  p.q_len = p.q_extent = s.q_len;
  p.kv_len = p.kv_extent = s.kv_len;
  p.v_within_k = latent ? 1 : 0;
  return p;
}

inline portable::AttentionProblem with_pages(portable::AttentionProblem p, int page_size) {
  const int pages = portable::ceil_div(p.kv_len, page_size);
  p.page_table = {nullptr, pages, 1, portable::Scalar::i32, pages};
  p.kv_lens = {nullptr, 1, 0, portable::Scalar::i32, 1};
  p.kv_extent = page_size;
  p.kv_rows = p.batch * pages;
  p.k.batch = page_size * p.k.seq;
  p.v.batch = page_size * p.v.seq;
  return p;
}

/// The options that take the most shared memory and registers.
inline portable::AttentionProblem with_every_option(portable::AttentionProblem p) {
  using portable::Scalar;
  p.mask = dense_array(Scalar::boolean, p.q_len, p.heads, p.kv_len);
  p.alibi = p.sinks = dense_array(Scalar::f32, 1, p.heads, 1);
  if (bytes_of(p.k.dtype) == 1) {
    p.k_scale = p.v_scale = dense_array(Scalar::f32, p.kv_extent, p.kv_heads, 1);
  }
  p.kv_starts = {nullptr, 1, 0, Scalar::i64, 1};
  p.softcap = 30;
  return p;
}

}  // namespace foveal::testing
