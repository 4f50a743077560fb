// The C API against the C++ one, and its own checks. examples/paged_attention.c uses it from C.
#include <foveal.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <deque>
#include <limits>

#include "foveal/attention_backward.h"
#include "foveal/matmul.h"
#include "foveal/norm.h"
#include "foveal/rope.h"
#include "support/host_arrays.h"

namespace foveal {
namespace {

using ::testing::HasSubstr;

static_assert(FOVEAL_BHSD == static_cast<int>(Layout::bhsd));
static_assert(FOVEAL_BOTTOM_RIGHT == static_cast<int>(Causal::bottom_right));
static_assert(FOVEAL_TOP_LEFT == static_cast<int>(Causal::top_left));
static_assert(FOVEAL_DATA_PARALLEL == static_cast<int>(Schedule::data_parallel));
static_assert(FOVEAL_SPLIT_K == static_cast<int>(Schedule::split_k));
static_assert(FOVEAL_STREAM_K == static_cast<int>(Schedule::stream_k));
static_assert(FOVEAL_CPU == static_cast<int>(BackendKind::cpu));
static_assert(FOVEAL_HOPPER == static_cast<int>(BackendKind::hopper));
static_assert(FOVEAL_CUDA == static_cast<int>(BackendKind::cuda));
static_assert(FOVEAL_SYCL == static_cast<int>(BackendKind::sycl));
static_assert(FOVEAL_HIP == static_cast<int>(BackendKind::hip));

// Compiled programs depend on these. A struct may grow past them, and nothing in it may move.
static_assert(offsetof(FovealContext, workspace_bytes) == 24);
static_assert(offsetof(FovealPlanOptions, compute_units) == 64);
static_assert(offsetof(FovealAttentionArgs, clear_unowned_lse) == 176);
static_assert(offsetof(FovealAttentionOptions, shared_prefix) == 168);
static_assert(offsetof(FovealAttentionOptions, seed) == 192);
static_assert(offsetof(FovealAttentionGradients, sinks) == 56);
static_assert(offsetof(FovealMatmulArgs, bias) == 40);
static_assert(offsetof(FovealMatmulArgs, clear_unowned_out) == 88);
static_assert(offsetof(FovealMatmulOptions, activation) == 48);
static_assert(offsetof(FovealInt4Weights, zeros) == 24);
static_assert(FOVEAL_SWIGLU == static_cast<int>(Activation::swiglu));
static_assert(FOVEAL_WEIGHT_PACKING == kWeightPacking);
static_assert(offsetof(FovealRope, interleaved) == 72);
static_assert(offsetof(FovealAppendArgs, positions) == 64);
static_assert(offsetof(FovealNormArgs, total) == 40);
static_assert(offsetof(FovealMoveArgs, slots) == 48);

std::vector<float> numbers(const TensorView& view) {
  const auto* first = static_cast<const float*>(view.data);
  return {first, first + view.elements()};
}

class CApi : public ::testing::Test {
 protected:
  DLTensor* tensor(const TensorView& given) {
    TensorView& view = views_.emplace_back(given);
    const auto code = view.dtype == DType::f32       ? kDLFloat
                      : view.dtype == DType::boolean ? kDLBool
                                                     : kDLInt;
    const auto bits = static_cast<std::uint8_t>(8 * size_of(view.dtype));
    return &tensors_.emplace_back(DLTensor{view.data,
                                           {kDLCPU, 0},
                                           view.rank,
                                           {static_cast<std::uint8_t>(code), bits, 1},
                                           view.shape.data(),
                                           view.strides.data(),
                                           0});
  }

  void expect_ok(FovealStatus status) const {
    EXPECT_EQ(status, FOVEAL_OK);
    EXPECT_STREQ(message.text, "");
  }

  void expect_refused(const char* words, FovealStatus status = FOVEAL_INVALID_ARGUMENT) {
    const std::vector<float> before = numbers(actual);
    EXPECT_EQ(foveal_attention(&args, &options, nullptr, &message), status);
    EXPECT_THAT(message.text, HasSubstr(words));
    EXPECT_EQ(numbers(actual), before);
  }

 private:
  std::deque<TensorView> views_;
  std::deque<DLTensor> tensors_;

 protected:
  testing::HostArrays arrays;
  AttentionArgs cpp{.q = arrays.normal({2, 4, 5, 8}),
                    .k = arrays.normal({2, 4, 90, 8}),
                    .v = arrays.normal({2, 4, 90, 8}),
                    .out = arrays.normal({2, 4, 5, 8})};
  TensorView actual = arrays.normal({2, 4, 5, 8});
  DLTensor* q = tensor(cpp.q);
  FovealAttentionArgs args{
      .size = sizeof args, .q = q, .k = tensor(cpp.k), .v = tensor(cpp.v), .out = tensor(actual)};
  FovealAttentionOptions options{.size = sizeof options, .layout = FOVEAL_BHSD};
  FovealMessage message{"left over"};
};

TEST_F(CApi, DropoutAndTheBackwardPassGiveTheCppResults) {
  args.lse = tensor(cpp.lse = arrays.normal({2, 4, 5}));
  args.sinks = tensor(cpp.sinks = arrays.normal({4}));
  args.seed = tensor(arrays.indices({7}));
  options.dropout = 0.5;
  const AttentionOptions dropping{.layout = Layout::bhsd, .dropout = 0.5, .seed = 7};
  attention(cpp, dropping);
  expect_ok(foveal_attention(&args, &options, nullptr, &message));
  EXPECT_EQ(numbers(actual), numbers(cpp.out));

  const auto like = [&](const TensorView& view) {
    return arrays.normal({view.sizes().begin(), view.sizes().end()});
  };
  const AttentionGradients expected{
      like(cpp.out), like(cpp.lse), like(cpp.q), like(cpp.k), like(cpp.v), {}, like(cpp.sinks)};
  const AttentionGradients found{{},          {}, like(cpp.q),    like(cpp.k),
                                 like(cpp.v), {}, like(cpp.sinks)};
  attention_backward(cpp, expected, dropping);
  const FovealAttentionGradients gradients{
      sizeof gradients, tensor(expected.out), tensor(expected.lse),
      tensor(found.q),  tensor(found.k),      tensor(found.v),
      nullptr,          tensor(found.sinks)};
  expect_ok(foveal_attention_backward(&args, &gradients, &options, nullptr, &message));
  using G = AttentionGradients;
  for (const auto one : {&G::q, &G::k, &G::v, &G::sinks})
    EXPECT_EQ(numbers(found.*one), numbers(expected.*one));
  EXPECT_EQ(foveal_attention_backward(&args, nullptr, &options, nullptr, &message),
            FOVEAL_INVALID_ARGUMENT);
  EXPECT_STREQ(message.text, "attention_backward: gradients is null");
}

TEST_F(CApi, AttentionAndItsPlanGiveTheCppResults) {
  args.sinks = tensor(cpp.sinks = arrays.normal({4}));
  args.kv_lens = tensor(cpp.kv_lens = arrays.indices({80, 33}));
  args.mask = tensor(cpp.mask = arrays.normal({90, 5}).transposed(0, 1));
  const FovealPlanOptions split{.size = sizeof split, .schedule = FOVEAL_SPLIT_K, .splits = 2};
  options.scale = {1, 0.25}, options.softcap = {1, 3};
  options.window_left = {1, 70}, options.window_right = {1, 0};
  options.plan = &split;
  attention(cpp, {.layout = Layout::bhsd,
                  .scale = 0.25,
                  .window = {70, 0},
                  .softcap = 3,
                  .plan = {.schedule = Schedule::split_k, .splits = 2}});
  expect_ok(foveal_attention(&args, &options, nullptr, &message));
  EXPECT_EQ(numbers(actual), numbers(cpp.out));

  FovealAttentionPlan* plan = nullptr;
  expect_ok(foveal_attention_plan_create(&args, &options, &plan, &message));
  std::vector<char> scratch(foveal_attention_plan_workspace_bytes(plan));
  FovealContext context{sizeof context, nullptr, scratch.data(), scratch.size()};
  args.out = tensor(actual = arrays.normal({2, 4, 5, 8}));
  expect_ok(foveal_attention_plan_run(plan, &args, &context, &message));
  EXPECT_EQ(numbers(actual), numbers(cpp.out));
  context.workspace_bytes = 1;
  EXPECT_EQ(foveal_attention_plan_run(plan, &args, &context, nullptr), FOVEAL_INVALID_ARGUMENT);
  foveal_attention_plan_destroy(plan);
}

TEST_F(CApi, ChunksAndDraftsGiveTheCppResults) {
  std::vector<char> tree(2 * 5 * 5);
  for (char& admits : tree) admits = static_cast<char>(arrays.between(0, 1));
  args.draft_mask = tensor(cpp.draft_mask = arrays.of(DType::boolean, {2, 5, 5}, tree));
  options.chunk = {1, 16};
  attention(cpp, {.layout = Layout::bhsd, .chunk = 16});
  expect_ok(foveal_attention(&args, &options, nullptr, &message));
  EXPECT_EQ(numbers(actual), numbers(cpp.out));
  expect_ok(foveal_check_faults({kDLCPU, 0}, nullptr, &message));
  options.shared_prefix = {1, -1};
  expect_refused("shared_prefix");
}

TEST_F(CApi, KeyIndicesGiveTheCppResults) {
  std::vector<std::int32_t> lists(2 * 5 * 3);
  for (std::int32_t& key : lists) key = arrays.between(-1, 20);
  args.key_indices = tensor(cpp.key_indices = arrays.of(DType::i32, {2, 5, 3}, lists));
  attention(cpp, {.layout = Layout::bhsd});
  expect_ok(foveal_attention(&args, &options, nullptr, &message));
  EXPECT_EQ(numbers(actual), numbers(cpp.out));
}

TEST_F(CApi, TokensOfNoSequenceAreClearedOnRequest) {
  const DLTensor* packed = tensor(arrays.normal({3, 1, 8}));
  const DLTensor* bounds = tensor(arrays.indices({0, 2}));
  const TensorView lse = arrays.normal({1, 3});
  args = {.size = sizeof args,
          .q = packed,
          .k = packed,
          .v = packed,
          .out = tensor(actual = arrays.normal({3, 1, 8})),
          .lse = tensor(lse),
          .cu_seqlens_q = bounds,
          .cu_seqlens_k = bounds,
          .clear_unowned_lse = 1};
  expect_ok(foveal_attention(&args, nullptr, nullptr, &message));
  EXPECT_EQ(numbers(lse).back(), -std::numeric_limits<float>::infinity());
  EXPECT_NE(numbers(actual).back(), 0);
  args.clear_unowned_out = 1;
  expect_ok(foveal_attention(&args, nullptr, nullptr, &message));
  EXPECT_EQ(numbers(actual).back(), 0);
}

TEST_F(CApi, AByteOffsetAndNullStridesAreRead) {
  q->byte_offset = 4 * 5 * 8 * sizeof(float);
  q->strides = nullptr;
  q->shape[0] = 1;
  for (const DLTensor* other : {args.k, args.v, args.out}) other->shape[0] = 1;
  cpp.q.data = static_cast<char*>(cpp.q.data) + q->byte_offset;
  for (TensorView* view : {&cpp.q, &cpp.k, &cpp.v, &cpp.out, &actual}) view->shape[0] = 1;
  attention(cpp, {.layout = Layout::bhsd});
  expect_ok(foveal_attention(&args, &options, nullptr, &message));
  EXPECT_EQ(numbers(actual), numbers(cpp.out));
}

TEST_F(CApi, FunctionsGiveTheCppResult) {
  const TensorView bias = arrays.normal({90});
  cpp.score_mod = Expression::score() * 0.5 + Expression::load(bias, {Expression::key()});
  cpp.mask_mod = Expression::key() % 3 != Expression::query();
  attention(cpp, {.layout = Layout::bhsd});

  const FovealNode score[] = {{"score"}, {"real", {}, 0, 0.5}, {"multiply", {0, 1}},
                              {"key"},   {"load", {3}},        {"add", {2, 4}}};
  FovealNode mask[] = {
      {"key"}, {"integer", {}, 3}, {"remainder", {0, 1}}, {"query"}, {"not_equal", {2, 3}}};
  const FovealFunction score_mod{sizeof score_mod, score, 6, tensor(bias), 1};
  FovealFunction mask_mod{sizeof mask_mod, mask, 5};
  args.score_mod = &score_mod, args.mask_mod = &mask_mod;
  expect_ok(foveal_attention(&args, &options, nullptr, &message));
  EXPECT_EQ(numbers(actual), numbers(cpp.out));

  mask[4].operands[1] = 4;
  expect_refused("attention: mask_mod: node 4 has the operand 4");
  mask[0].operation = nullptr;
  expect_refused("node 0 has an unknown operation");
  mask_mod.nodes = nullptr;
  expect_refused("it has 0 nodes");
  mask_mod.node_count = std::size_t{1} << 40;
  expect_refused("the limit is 1024");
}

TEST_F(CApi, StructsOfOlderAndNewerReleasesAreRead) {
  attention(cpp, {.layout = Layout::bhsd});
  options.causal = FOVEAL_TOP_LEFT;  // Past the end of this older struct.
  options.size = offsetof(FovealAttentionOptions, causal);
  expect_ok(foveal_attention(&args, &options, nullptr, &message));
  EXPECT_EQ(numbers(actual), numbers(cpp.out));

  struct {
    FovealAttentionOptions known;
    std::int64_t later;
  } newer{{.size = sizeof newer, .layout = FOVEAL_BHSD}, 0};
  expect_ok(foveal_attention(&args, &newer.known, nullptr, &message));
  newer.later = 1;
  EXPECT_EQ(foveal_attention(&args, &newer.known, nullptr, &message), FOVEAL_INVALID_ARGUMENT);
  EXPECT_THAT(message.text, HasSubstr("attention: options sets a field that foveal"));
}

TEST_F(CApi, EachFaultHasAStatusAndAMessage) {
  options.window_left.value = 3;
  expect_refused("window_left has a value, but its `given` is 0");
  options.causal = 3;
  expect_refused("causal is 3; expected 0 to 2");
  options.size = 0;
  expect_refused("options->size is 0");
  options = {.size = sizeof options, .layout = FOVEAL_BHSD};
  q->dtype = {kDLInt, 32, 1};
  expect_refused("attention: q has dtype", FOVEAL_INVALID_TYPE);
  q->ndim = -1;
  expect_refused("attention: q has -1 axes");
  q->ndim = 4, q->shape = nullptr;
  expect_refused("q->shape is null");
  q->dtype.lanes = 4;
  expect_refused("q has the DLPack dtype {0, 32, 4}", FOVEAL_INVALID_TYPE);
  args.q = nullptr;
  expect_refused("attention: q");
  EXPECT_EQ(foveal_attention(nullptr, nullptr, nullptr, &message), FOVEAL_INVALID_ARGUMENT);
  EXPECT_STREQ(message.text, "attention: args is null");
  EXPECT_EQ(foveal_attention_plan_run(nullptr, &args, nullptr, nullptr), FOVEAL_INVALID_ARGUMENT);
  EXPECT_EQ(foveal_synchronize({static_cast<DLDeviceType>(4), 0}, nullptr, &message),
            FOVEAL_INVALID_ARGUMENT);
}

TEST_F(CApi, MatmulAndItsPlanGiveTheCppResults) {
  const MatmulArgs own{arrays.normal({5, 7}), arrays.normal({7, 3}), arrays.normal({5, 3}),
                       arrays.normal({5, 3}), arrays.normal({3})};
  matmul(own, {.alpha = 2, .beta = 3});
  FovealMatmulArgs c{sizeof c, tensor(own.a), tensor(own.b),
                     nullptr,  tensor(own.c), tensor(own.bias)};
  const FovealMatmulOptions factors{.size = sizeof factors, .alpha = {1, 2}, .beta = 3};
  c.out = tensor(actual = arrays.normal({5, 3}));
  expect_ok(foveal_matmul(&c, &factors, nullptr, &message));
  EXPECT_EQ(numbers(actual), numbers(own.out));

  FovealMatmulPlan* plan = nullptr;
  expect_ok(foveal_matmul_plan_create(&c, &factors, &plan, &message));
  c.out = tensor(actual = arrays.normal({5, 3}));
  expect_ok(foveal_matmul_plan_run(plan, &c, nullptr, &message));
  EXPECT_EQ(numbers(actual), numbers(own.out));
  foveal_matmul_plan_destroy(plan);
}

TEST_F(CApi, PackedExpertsAreMultipliedByGroup) {
  std::vector<std::int32_t> codes(2 * 32 * 2, 9);
  std::fill(codes.begin() + 64, codes.end(), 7);
  const FovealInt4Weights weights{
      sizeof weights, tensor(arrays.of(DType::i32, {2, 32, 2}, codes)),
      tensor(arrays.of(DType::f32, {2, 1, 2}, std::vector<float>{1, 2, 3, -4}))};
  const FovealInt4Weights packed{sizeof packed, tensor(arrays.of(DType::i32, {2, 1, 1, 64}, codes)),
                                 tensor(arrays.normal({2, 1, 2}))};
  expect_ok(foveal_pack_weights(&weights, &packed, nullptr, &message));

  const FovealMatmulArgs c{.size = sizeof c,
                           .a = tensor(arrays.of(DType::f32, {3, 32}, std::vector<float>(96, 1))),
                           .b = packed.codes,
                           .out = tensor(actual = arrays.normal({3, 2})),
                           .b_scale = packed.scales,
                           .b_packing = FOVEAL_WEIGHT_PACKING,
                           .offsets = tensor(arrays.indices({0, 1, 2})),
                           .clear_unowned_out = 1};
  const FovealMatmulOptions relu{.size = sizeof relu, .activation = FOVEAL_RELU};
  expect_ok(foveal_grouped_matmul(&c, &relu, nullptr, &message));
  EXPECT_EQ(numbers(actual), (std::vector<float>{32, 64, 0, 128, 0, 0}));
}

TEST_F(CApi, AMoveUndoesARotation) {
  const Rope own = Rope::standard(8);
  const FovealRope rope{.size = sizeof rope, .frequencies = own.frequencies.data(), .pairs = 4};
  const TensorView positions = arrays.indices({9, 8, 7, 6, 5});
  apply_rope(cpp.q, positions, cpp.out, own, Layout::bhsd);
  expect_ok(
      foveal_apply_rope(q, tensor(positions), args.out, &rope, FOVEAL_BHSD, nullptr, &message));
  EXPECT_EQ(numbers(actual), numbers(cpp.out));

  const FovealMoveArgs move{.size = sizeof move,
                            .layers = 1,
                            .keys = args.out,
                            .old_positions = tensor(positions),
                            .new_positions = tensor(arrays.indices({0}))};
  expect_ok(foveal_move_keys(&move, &rope, FOVEAL_BHSD, nullptr, &message));
  EXPECT_THAT(numbers(actual), ::testing::Pointwise(::testing::FloatNear(1e-5), numbers(cpp.q)));
}

TEST_F(CApi, NormGivesTheCppResult) {
  const TensorView weight = arrays.normal({8});
  rms_norm({.x = cpp.q, .weight = weight, .residual = cpp.q, .out = cpp.out}, 0.5);
  const FovealNormArgs c{
      .size = sizeof c, .x = q, .weight = tensor(weight), .residual = q, .out = args.out};
  expect_ok(foveal_rms_norm(&c, 0.5, nullptr, &message));
  EXPECT_EQ(numbers(actual), numbers(cpp.out));
}

TEST_F(CApi, MergeGivesTheCppResult) {
  const TensorView outs[]{cpp.q, arrays.normal({2, 4, 5, 8})};
  const TensorView lses[]{arrays.normal({2, 4, 5}), arrays.normal({2, 4, 5})};
  merge(outs, lses, cpp.out, {}, Layout::bhsd);
  const DLTensor c_outs[]{*q, *tensor(outs[1])}, c_lses[]{*tensor(lses[0]), *tensor(lses[1])};
  expect_ok(foveal_merge(2, c_outs, c_lses, args.out, nullptr, FOVEAL_BHSD, nullptr, &message));
  EXPECT_EQ(numbers(actual), numbers(cpp.out));
}

TEST_F(CApi, APreparedMaskGivesTheMasksResult) {
  args.mask = tensor(cpp.mask = arrays.normal({5, 90}));
  std::vector<std::int64_t> shape(2);
  expect_ok(foveal_mask_blocks_shape(args.mask, shape.data(), &message));
  args.mask_blocks =
      tensor(arrays.of(DType::i8, shape, std::vector<std::int8_t>(shape[0] * shape[1])));
  expect_ok(foveal_prepare_mask(args.mask, args.mask_blocks, nullptr, &message));
  expect_ok(foveal_attention(&args, &options, nullptr, &message));
  attention(cpp, {.layout = Layout::bhsd});
  EXPECT_THAT(numbers(actual), ::testing::Pointwise(::testing::FloatNear(1e-5), numbers(cpp.out)));
}

}  // namespace
}  // namespace foveal
