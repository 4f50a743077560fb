#include "foveal/attention.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <functional>
#include <numeric>
#include <thread>

#include "ops/reference.h"
#include "support/host_arrays.h"

namespace foveal {
namespace {

using ::testing::HasSubstr;
using testing::HostArrays;
using ::testing::ThrowsMessage;

struct Call {
  AttentionArgs args;
  AttentionOptions options;
};

void add_results(HostArrays& arrays, Call& call) {
  const auto [out, lse] = attention_results(call.args, call.options);
  call.args.out = arrays.normal({out.sizes().begin(), out.sizes().end()});
  call.args.lse = arrays.normal({lse.sizes().begin(), lse.sizes().end()});
}

TensorView random_indices(HostArrays& arrays, const HostArrays::Sizes& shape, int low, int high) {
  std::vector<std::int32_t> values(std::reduce(shape.begin(), shape.end(), 1L, std::multiplies{}));
  for (std::int32_t& value : values) value = arrays.between(low, high);
  return arrays.of(DType::i32, shape, values);
}

Call random_call(HostArrays& arrays) {
  const auto sometimes = [&] { return arrays.between(0, 3) == 0; };
  const int batch = arrays.between(1, 3), kv_heads = arrays.between(1, 2);
  const int heads = kv_heads * arrays.between(1, 3), dim = arrays.between(1, 20);
  const int q_len = arrays.between(1, 12), slots = arrays.between(1, 20);
  Call call;
  auto& [args, options] = call;
  args.q = arrays.normal({batch, q_len, heads, dim});
  args.k = arrays.normal({batch, slots, kv_heads, dim});
  args.v = arrays.normal({batch, slots, kv_heads, arrays.between(1, 20)});
  if (sometimes()) {
    options.layout = Layout::bhsd;
    for (TensorView* view : {&args.q, &args.k, &args.v}) *view = view->transposed(1, 2);
  }

  int kv_len = slots;
  if (sometimes()) {
    args.page_table = random_indices(arrays, {batch, 3}, 0, batch - 1);
    kv_len *= 3;
  } else if (sometimes()) {
    args.beam_table = random_indices(arrays, {batch, slots}, 0, batch - 1);
  }
  if (sometimes()) args.kv_starts = random_indices(arrays, {batch}, 0, kv_len / 2);
  if (sometimes()) args.kv_lens = random_indices(arrays, {batch}, 0, kv_len / 2);
  if (sometimes()) args.q_offset = random_indices(arrays, {batch}, -3, kv_len);
  if (sometimes()) {
    args.q = arrays.normal({q_len, heads, dim});
    std::vector<std::int32_t> starts(batch + 1);
    for (int b = 0; b <= batch; ++b) starts[b] = q_len * b * b / (batch * batch);
    args.cu_seqlens_q = arrays.indices(starts);
  } else if (sometimes()) {
    args.mask = arrays.normal({heads, q_len, kv_len});
  }
  if (!args.kv_starts && !args.kv_lens && sometimes()) {
    args.key_indices = args.cu_seqlens_q
                           ? random_indices(arrays, {q_len, 7}, -1, kv_len - 1)
                           : random_indices(arrays, {batch, q_len, 7}, -1, kv_len - 1);
  }
  if (sometimes()) args.alibi = arrays.normal({heads});
  if (sometimes()) args.sinks = arrays.normal({heads});
  if (sometimes()) options.softcap = 2;
  if (sometimes()) options.window = {arrays.between(0, 9), arrays.between(0, 9)};
  options.causal = static_cast<Causal>(arrays.between(0, 2));
  options.plan.schedule = static_cast<Schedule>(arrays.between(0, 3));
  add_results(arrays, call);
  return call;
}

/// It needs a workspace, since its tiles are split.
Call split_call(HostArrays& arrays) {
  Call call{
      {arrays.normal({1, 2, 2, 8}), arrays.normal({1, 600, 1, 8}), arrays.normal({1, 600, 1, 8})},
      {.plan = {.schedule = Schedule::split_k, .splits = 2, .tile = Tile{16, 64}}}};
  add_results(arrays, call);
  return call;
}

double error_of(const Call& call) {
  const auto [out, lse] = reference::attention(call.args, call.options);
  return reference::relative_error(call.args.out, out) +
         reference::relative_error(call.args.lse, lse);
}

TEST(Attention, MatchesTheReference) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    HostArrays arrays(seed);
    const Call call = random_call(arrays);
    attention(call.args, call.options);
    ASSERT_LT(error_of(call), 1e-5) << "seed " << seed;
  }
}

// Arrays are exactly as large as their shapes, so that a sanitiser sees any stray access.
TEST(Attention, ADamagedCallIsRefusedOrRight) {
  int refused = 0;
  for (unsigned seed = 0; seed < 1000; ++seed) {
    HostArrays arrays(seed);
    Call call = random_call(arrays);
    AttentionArgs& a = call.args;
    const std::array views = {&a.q, &a.k, &a.v, &a.out, &a.lse, &a.mask, &a.kv_lens, &a.page_table};
    TensorView& view = *views[arrays.between(0, views.size() - 1)];
    const int axis = arrays.between(0, std::max(view.rank - 1, 0));
    const int damage = arrays.between(0, 6);
    if (damage == 0) view.shape[axis] = arrays.between(-1, static_cast<int>(view.shape[axis]));
    if (damage == 1) view.shape[axis] = INT64_MAX >> arrays.between(0, 5);
    if (damage == 2) view.strides[axis] = arrays.between(0, 1) == 0 ? 0 : INT64_MIN;
    if (damage == 3) view.rank = arrays.between(0, 1) == 0 ? view.rank - 1 : 9;
    if (damage == 4) view.dtype = static_cast<DType>(arrays.between(0, 1) == 0 ? 4 : 77);
    if (damage == 5) view.data = nullptr;
    if (damage == 6 && view.dtype == DType::i32)
      *static_cast<int*>(view.data) = arrays.between(-2, 99);
    try {
      attention(call.args, call.options);
      ASSERT_LT(error_of(call), 1e-5) << "seed " << seed;
    } catch (const InvalidArgument& error) {
      ASSERT_THAT(error.what(), HasSubstr("attention: "));
      ++refused;
    }
  }
  EXPECT_GT(refused, 300);
}

TEST(AttentionPlan, IsMadeWithoutAddressesAndRunsOnAny) {
  HostArrays arrays;
  Call shapes = split_call(arrays);
  shapes.args.q.data = shapes.args.k.data = shapes.args.v.data = shapes.args.out.data = nullptr;
  const AttentionPlan plan(shapes.args, shapes.options);
  for (int misalignment = 0; misalignment < 3; ++misalignment) {
    const Call call = split_call(arrays);
    std::vector workspace(plan.workspace_bytes() + misalignment, std::byte{0xFF});
    plan.run(call.args, {nullptr, workspace.data() + misalignment, plan.workspace_bytes()});
    EXPECT_LT(error_of(call), 1e-5);
  }
}

TEST(AttentionPlan, RefusesArraysUnlikeThePlannedOnes) {
  HostArrays arrays;
  const Call call = split_call(arrays);
  const AttentionPlan plan(call.args, call.options);
  const auto refusal = [&](const AttentionArgs& args, const char* text) {
    EXPECT_THAT([&] { plan.run(args); }, ThrowsMessage<InvalidArgument>(HasSubstr(text)));
  };
  AttentionArgs args = call.args;
  args.k.shape[1] = args.v.shape[1] = 599;
  refusal(args, "shapes");
  args = call.args;
  args.sinks = arrays.normal({2});
  refusal(args, "sinks differs");
  args = call.args;
  args.q.data = static_cast<float*>(arrays.normal({64}).data) + 1;
  refusal(args, "q is aligned to 4 bytes");
}

TEST(Attention, TakesScratchFromTheCallersAllocator) {
  struct Lender : ScratchAllocator {
    void* allocate(std::size_t bytes) override {
      memory.resize(full ? 0 : bytes);
      return full ? nullptr : memory.data();
    }
    bool full = true;
    std::vector<std::byte> memory;
  } lender;
  HostArrays arrays;
  const Call call = split_call(arrays);
  EXPECT_THROW(attention(call.args, call.options, {.allocator = &lender}), OutOfMemory);
  lender.full = false;
  attention(call.args, call.options, {.allocator = &lender});
  EXPECT_EQ(lender.memory.size(), AttentionPlan(call.args, call.options).workspace_bytes());
  EXPECT_LT(error_of(call), 1e-5);
}

TEST(Attention, ConcurrentCallersShareAndEvictPlans) {
  HostArrays shared;
  const Call planned = split_call(shared);
  const AttentionPlan plan(planned.args, planned.options);
  std::vector<std::jthread> threads;
  for (unsigned thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&, thread] {
      HostArrays arrays(thread);
      Call call = split_call(arrays);
      plan.run(call.args);
      EXPECT_LT(error_of(call), 1e-5);
      call.args.k.shape[1] = call.args.v.shape[1] = 5;
      for (int round = 0; round < 600; ++round) {
        call.options.scale = arrays.between(1, 3000) / 3000.0;
        attention(call.args, call.options);
        ASSERT_LT(error_of(call), 1e-5);
      }
    });
  }
}

}  // namespace
}  // namespace foveal
