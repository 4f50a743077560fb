// The C API's entry points. No exception crosses them.
#include <algorithm>
#include <cstdio>
#include <exception>
#include <new>

#include "arguments.h"
#include "foveal/mask.h"

using namespace foveal;
using namespace foveal::c;

struct FovealAttentionPlan {
  AttentionPlan plan;
};
struct FovealMatmulPlan {
  MatmulPlan plan;
};

namespace {

template <class Action>
FovealStatus as_status(const char* operation, FovealMessage* message, Action action) noexcept {
  const auto result = [&](FovealStatus status, const char* text, bool add_name = false) {
    if (message != nullptr) {
      std::snprintf(message->text, sizeof message->text, "%s%s%s", add_name ? operation : "",
                    add_name ? ": " : "", text);
    }
    return status;
  };
  try {
    action();
    if (message != nullptr) message->text[0] = '\0';
    return FOVEAL_OK;
  } catch (const WrongType& error) {
    return result(FOVEAL_INVALID_TYPE, error.what(), true);
  } catch (const Refusal& error) {
    return result(FOVEAL_INVALID_ARGUMENT, error.what(), true);
  } catch (const InvalidType& error) {
    return result(FOVEAL_INVALID_TYPE, error.what());
  } catch (const InvalidArgument& error) {
    return result(FOVEAL_INVALID_ARGUMENT, error.what());
  } catch (const OutOfMemory& error) {
    return result(FOVEAL_OUT_OF_MEMORY, error.what());
  } catch (const std::bad_alloc&) {
    return result(FOVEAL_OUT_OF_MEMORY, "the host is out of memory", true);
  } catch (const std::exception& error) {
    return result(FOVEAL_BACKEND_ERROR, error.what());
  }
}

template <class Handle, class Args, class Options>
void create(Handle** plan, const Args* args, const Options* options) {
  required("plan", plan) = nullptr;
  *plan = new Handle{decltype(Handle::plan)(to_cpp(args), to_cpp(options))};
}

}  // namespace

const char* foveal_version() { return FOVEAL_VERSION; }

FovealStatus foveal_check_faults(DLDevice device, void* stream, FovealMessage* message) {
  return as_status("check_faults", message, [&] { check_faults(to_device(device), stream); });
}

FovealStatus foveal_synchronize(DLDevice device, void* stream, FovealMessage* message) {
  return as_status("synchronize", message, [&] { synchronize(to_device(device), stream); });
}

FovealStatus foveal_attention(const FovealAttentionArgs* args,
                              const FovealAttentionOptions* options, const FovealContext* context,
                              FovealMessage* message) {
  return as_status("attention", message,
                   [&] { attention(to_cpp(args), to_cpp(options), to_cpp(context)); });
}

FovealStatus foveal_attention_plan_create(const FovealAttentionArgs* args,
                                          const FovealAttentionOptions* options,
                                          FovealAttentionPlan** plan, FovealMessage* message) {
  return as_status("attention", message, [&] { create(plan, args, options); });
}

size_t foveal_attention_plan_workspace_bytes(const FovealAttentionPlan* plan) {
  return plan == nullptr ? 0 : plan->plan.workspace_bytes();
}

FovealStatus foveal_attention_plan_run(const FovealAttentionPlan* plan,
                                       const FovealAttentionArgs* args,
                                       const FovealContext* context, FovealMessage* message) {
  return as_status("attention", message,
                   [&] { required("plan", plan).plan.run(to_cpp(args), to_cpp(context)); });
}

void foveal_attention_plan_destroy(FovealAttentionPlan* plan) { delete plan; }

FovealStatus foveal_attention_backward(const FovealAttentionArgs* args,
                                       const FovealAttentionGradients* gradients,
                                       const FovealAttentionOptions* options,
                                       const FovealContext* context, FovealMessage* message) {
  return as_status("attention_backward", message, [&] {
    attention_backward(to_cpp(args), to_cpp(gradients), to_cpp(options), to_cpp(context));
  });
}

FovealStatus foveal_merge(size_t count, const DLTensor* outs, const DLTensor* lses,
                          const DLTensor* out, const DLTensor* lse, int64_t layout,
                          const FovealContext* context, FovealMessage* message) {
  return as_status("merge", message, [&] {
    foveal::merge(to_views("outs", outs, count), to_views("lses", lses, count), to_view("out", out),
                  to_view("lse", lse), to_layout(layout), to_cpp(context));
  });
}

FovealStatus foveal_mask_blocks_shape(const DLTensor* mask, int64_t* shape,
                                      FovealMessage* message) {
  return as_status("prepare_mask", message, [&] {
    const TensorView blocks = mask_blocks_result(to_view("mask", mask));
    std::ranges::copy(blocks.sizes(), &required("shape", shape));
  });
}

FovealStatus foveal_prepare_mask(const DLTensor* mask, const DLTensor* blocks,
                                 const FovealContext* context, FovealMessage* message) {
  return as_status("prepare_mask", message, [&] {
    prepare_mask(to_view("mask", mask), to_view("blocks", blocks), to_cpp(context));
  });
}

FovealStatus foveal_matmul(const FovealMatmulArgs* args, const FovealMatmulOptions* options,
                           const FovealContext* context, FovealMessage* message) {
  return as_status("matmul", message,
                   [&] { matmul(to_cpp(args), to_cpp(options), to_cpp(context)); });
}

FovealStatus foveal_grouped_matmul(const FovealMatmulArgs* args, const FovealMatmulOptions* options,
                                   const FovealContext* context, FovealMessage* message) {
  return as_status("grouped_matmul", message,
                   [&] { grouped_matmul(to_cpp(args), to_cpp(options), to_cpp(context)); });
}

FovealStatus foveal_matmul_plan_create(const FovealMatmulArgs* args,
                                       const FovealMatmulOptions* options, FovealMatmulPlan** plan,
                                       FovealMessage* message) {
  return as_status("matmul", message, [&] { create(plan, args, options); });
}

size_t foveal_matmul_plan_workspace_bytes(const FovealMatmulPlan* plan) {
  return plan == nullptr ? 0 : plan->plan.workspace_bytes();
}

FovealStatus foveal_matmul_plan_run(const FovealMatmulPlan* plan, const FovealMatmulArgs* args,
                                    const FovealContext* context, FovealMessage* message) {
  return as_status("matmul", message,
                   [&] { required("plan", plan).plan.run(to_cpp(args), to_cpp(context)); });
}

void foveal_matmul_plan_destroy(FovealMatmulPlan* plan) { delete plan; }

FovealStatus foveal_pack_weights(const FovealInt4Weights* weights, const FovealInt4Weights* packed,
                                 const FovealContext* context, FovealMessage* message) {
  return as_status("pack_weights", message, [&] {
    pack_weights(to_cpp("weights", weights), to_cpp("packed", packed), to_cpp(context));
  });
}

FovealStatus foveal_apply_rope(const DLTensor* x, const DLTensor* positions, const DLTensor* out,
                               const FovealRope* rope, int64_t layout, const FovealContext* context,
                               FovealMessage* message) {
  return as_status("apply_rope", message, [&] {
    apply_rope(to_view("x", x), to_view("positions", positions), to_view("out", out), to_cpp(rope),
               to_layout(layout), to_cpp(context));
  });
}

FovealStatus foveal_rms_norm(const FovealNormArgs* args, double eps, const FovealContext* context,
                             FovealMessage* message) {
  return as_status("rms_norm", message, [&] { rms_norm(to_cpp(args), eps, to_cpp(context)); });
}

FovealStatus foveal_append(const FovealAppendArgs* args, const FovealRope* rope, int64_t layout,
                           const FovealContext* context, FovealMessage* message) {
  return as_status("append", message, [&] {
    const Rope rotation = rope == nullptr ? Rope() : to_cpp(rope);
    append(to_cpp(args), rope == nullptr ? nullptr : &rotation, to_layout(layout), to_cpp(context));
  });
}

FovealStatus foveal_move_keys(const FovealMoveArgs* args, const FovealRope* rope, int64_t layout,
                              const FovealContext* context, FovealMessage* message) {
  return as_status("move_keys", message, [&] {
    move_keys(Move(args).args, to_cpp(rope), to_layout(layout), to_cpp(context));
  });
}
