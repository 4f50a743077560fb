/* foveal's C API. docs/c.md explains it, and docs/semantics.md defines every argument.
 *
 * Every struct starts with its own size, and a field of zero means "not given" or "the default":
 *
 *     FovealAttentionOptions options = {.size = sizeof options, .causal = FOVEAL_BOTTOM_RIGHT};
 *
 * Structs grow only at their end, so a program runs unchanged with every later library.
 */
#ifndef FOVEAL_H
#define FOVEAL_H

#include <stddef.h>
#include <stdint.h>

#if defined(__has_include) && !defined(DLPACK_DLPACK_H_) && !defined(FOVEAL_DECLARE_DLPACK)
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif
#endif

#ifndef DLPACK_DLPACK_H_ /* Without DLPack's header, the part of its interface that foveal reads. \
                          */
typedef enum {
  kDLCPU = 1,
  kDLCUDA = 2,
  kDLCUDAHost = 3,
  kDLROCM = 10,
  kDLROCMHost = 11,
  kDLCUDAManaged = 13,
  kDLOneAPI = 14
} DLDeviceType;
enum {
  kDLInt = 0,
  kDLFloat = 2,
  kDLBfloat = 4,
  kDLBool = 6,
  kDLFloat8_e4m3fn = 10,
  kDLFloat8_e5m2 = 12
};
typedef struct {
  DLDeviceType device_type;
  int32_t device_id;
} DLDevice;
typedef struct {
  uint8_t code, bits;
  uint16_t lanes;
} DLDataType;
typedef struct {
  void* data;
  DLDevice device;
  int32_t ndim;
  DLDataType dtype;
  int64_t* shape;
  int64_t* strides; /* In elements. Null is row-major. */
  uint64_t byte_offset;
} DLTensor;
#endif

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* ---- Results ---- */

typedef enum {
  FOVEAL_OK = 0,
  FOVEAL_INVALID_ARGUMENT = 1, /* A wrong shape, device, option or index. Nothing was written. */
  FOVEAL_INVALID_TYPE = 2,     /* A wrong dtype. Nothing was written. */
  FOVEAL_OUT_OF_MEMORY = 3,
  FOVEAL_BACKEND_ERROR = 4 /* A driver, compiler or runtime is missing or failed. */
} FovealStatus;

/* Each function's last argument, which may be null. The text is empty after a success. */
typedef struct {
  char text[1024];
} FovealMessage;

/* The library's release, such as "0.1.0". */
const char* foveal_version(void);

/* ---- What all operations share ---- */

/* For options whose zero is a value: `.window_left = {1, 0}`, or `{.given = 1, .value = 0}`. */
typedef struct {
  int64_t given;
  int64_t value;
} FovealOptionalInt;
typedef struct {
  int64_t given;
  double value;
} FovealOptionalReal;

enum { FOVEAL_BSHD = 0, FOVEAL_BHSD = 1 };
enum { FOVEAL_NOT_CAUSAL = 0, FOVEAL_BOTTOM_RIGHT = 1, FOVEAL_TOP_LEFT = 2 };
enum { FOVEAL_AUTOMATIC = 0 };
enum { FOVEAL_DATA_PARALLEL = 1, FOVEAL_SPLIT_K = 2, FOVEAL_STREAM_K = 3 };
enum { FOVEAL_CPU = 1, FOVEAL_HOPPER = 2, FOVEAL_CUDA = 3, FOVEAL_SYCL = 4, FOVEAL_HIP = 5 };

/* Where a call runs. Null stands for all the defaults, here and for each struct of options. */
typedef struct {
  size_t size;
  void* stream;    /* A cudaStream_t or CUstream, or a sycl::queue*. */
  void* workspace; /* Scratch on the arrays' device. If null, the call allocates what it needs. */
  size_t workspace_bytes;
} FovealContext;

/* Narrows the planner's choice. */
typedef struct {
  size_t size;
  int64_t schedule; /* FOVEAL_DATA_PARALLEL, FOVEAL_SPLIT_K or FOVEAL_STREAM_K */
  int64_t splits;
  int64_t tile_rows, tile_columns;
  int64_t backend; /* FOVEAL_CPU, FOVEAL_HOPPER, FOVEAL_CUDA, FOVEAL_SYCL or FOVEAL_HIP */
  FovealOptionalInt candidate;
  int64_t compute_units;
} FovealPlanOptions;

/* Fails if work that has ended on a GPU met a bad index. It does not wait. */
FovealStatus foveal_check_faults(DLDevice device, void* stream, FovealMessage* message);
/* Waits for the work queued on `stream`, and then does the same. */
FovealStatus foveal_synchronize(DLDevice device, void* stream, FovealMessage* message);

/* ---- Attention ---- */

/* One operation of a function. docs/functions.md lists them. */
typedef struct {
  const char* operation;
  int64_t operands[4]; /* The places of earlier nodes. "load" takes one for each axis. */
  int64_t integer;     /* The value of "integer" or "boolean"; which array "load" reads. */
  double real;         /* The value of "real". */
} FovealNode;

/* A score_mod or mask_mod. Its last node is its result. */
typedef struct {
  size_t size;
  const FovealNode* nodes;
  size_t node_count;
  const DLTensor* arrays; /* Points to array_count tensors. */
  size_t array_count;
} FovealFunction;

/* All but q, k, v and out may be null. out and lse are written. */
typedef struct {
  size_t size;
  const DLTensor *q, *k, *v, *out, *lse;
  const DLTensor *mask, *mask_blocks, *alibi, *sinks, *q_offset;
  const DLTensor *cu_seqlens_q, *cu_seqlens_k, *kv_lens, *kv_starts, *page_table, *beam_table;
  const DLTensor *q_scale, *k_scale, *v_scale;
  const DLTensor* draft_mask;
  /* If not 0, packed tokens that belong to no sequence get zeros, and an LSE of -inf. */
  int64_t clear_unowned_out, clear_unowned_lse;
  const DLTensor* key_indices;
  const DLTensor* seed; /* One integer, in place of the option. */
  const FovealFunction *score_mod, *mask_mod;
  const DLTensor *q_rope, *k_rope;
} FovealAttentionArgs;

typedef struct {
  size_t size;
  int64_t layout; /* FOVEAL_BSHD or FOVEAL_BHSD */
  int64_t causal; /* FOVEAL_NOT_CAUSAL, FOVEAL_BOTTOM_RIGHT or FOVEAL_TOP_LEFT */
  FovealOptionalReal scale, softcap;
  FovealOptionalInt window_left, window_right, q_offset, max_seqlen_q, max_seqlen_k;
  int64_t batch_invariant;
  const FovealPlanOptions* plan;
  FovealOptionalInt chunk, shared_prefix;
  double dropout; /* If positive, it needs a seed. */
  FovealOptionalInt seed;
} FovealAttentionOptions;

/* Plans, remembering recent plans, and runs. */
FovealStatus foveal_attention(const FovealAttentionArgs* args,
                              const FovealAttentionOptions* options, const FovealContext* context,
                              FovealMessage* message);

/* Validated, planned and compiled once; then run any number of times, from any thread. */
typedef struct FovealAttentionPlan FovealAttentionPlan;

/* Reads no array. A null `data` stands for an address that is aligned to 16 bytes. */
FovealStatus foveal_attention_plan_create(const FovealAttentionArgs* args,
                                          const FovealAttentionOptions* options,
                                          FovealAttentionPlan** plan, FovealMessage* message);
size_t foveal_attention_plan_workspace_bytes(const FovealAttentionPlan* plan);
/* `args` has the planned shapes, strides, dtypes, device and alignment. */
FovealStatus foveal_attention_plan_run(const FovealAttentionPlan* plan,
                                       const FovealAttentionArgs* args,
                                       const FovealContext* context, FovealMessage* message);
void foveal_attention_plan_destroy(FovealAttentionPlan* plan);

/* The gradient of each array, in its shape. Those of out and lse are read, and the others written.
 * lse, mask and sinks may be null. */
typedef struct {
  size_t size;
  const DLTensor *out, *lse, *q, *k, *v, *mask, *sinks;
} FovealAttentionGradients;

/* `args` and `options` are the forward call's, whose out and lse are now read: docs/training.md. */
FovealStatus foveal_attention_backward(const FovealAttentionArgs* args,
                                       const FovealAttentionGradients* gradients,
                                       const FovealAttentionOptions* options,
                                       const FovealContext* context, FovealMessage* message);

/* Joins `count` results over disjoint keys. `lse` may be null. */
FovealStatus foveal_merge(size_t count, const DLTensor* outs, const DLTensor* lses,
                          const DLTensor* out, const DLTensor* lse, int64_t layout,
                          const FovealContext* context, FovealMessage* message);

/* Fills the first `mask->ndim` entries of `shape` with that of the mask's blocks, which are int8.
 */
FovealStatus foveal_mask_blocks_shape(const DLTensor* mask, int64_t* shape, FovealMessage* message);
/* Sums up each block of `mask` in `blocks`. Call it again whenever the mask changes. */
FovealStatus foveal_prepare_mask(const DLTensor* mask, const DLTensor* blocks,
                                 const FovealContext* context, FovealMessage* message);

/* ---- Matmul: out = activation(alpha * a @ b + beta * c + bias) ---- */

enum { FOVEAL_RELU = 1, FOVEAL_GELU = 2, FOVEAL_GELU_TANH = 3, FOVEAL_SILU = 4, FOVEAL_SWIGLU = 5 };
/* The version of the layout that foveal_pack_weights() writes. Store it with the arrays. */
enum { FOVEAL_WEIGHT_PACKING = 1 };

typedef struct {
  size_t size;
  const DLTensor *a, *b, *out, *c, *bias;
  const DLTensor *a_scale, *b_scale;
  /* For 4-bit weights, b, b_scale and b_zero are the packed arrays, and b_packing their version. */
  const DLTensor* b_zero;
  int64_t b_packing;
  const DLTensor* offsets;   /* Of foveal_grouped_matmul(). */
  int64_t clear_unowned_out; /* If not 0, rows that belong to no group get zeros. */
} FovealMatmulArgs;

typedef struct {
  size_t size;
  FovealOptionalReal alpha;
  double beta;
  int64_t nondeterministic; /* If not 0, the parts of a split tile may add in any order. */
  const FovealPlanOptions* plan;
  int64_t activation; /* 0, or FOVEAL_RELU to FOVEAL_SWIGLU */
} FovealMatmulOptions;

FovealStatus foveal_matmul(const FovealMatmulArgs* args, const FovealMatmulOptions* options,
                           const FovealContext* context, FovealMessage* message);

/* Rows offsets[g] up to offsets[g + 1] of a use b[g]. A FovealMatmulPlan takes offsets too. */
FovealStatus foveal_grouped_matmul(const FovealMatmulArgs* args, const FovealMatmulOptions* options,
                                   const FovealContext* context, FovealMessage* message);

typedef struct FovealMatmulPlan FovealMatmulPlan;

FovealStatus foveal_matmul_plan_create(const FovealMatmulArgs* args,
                                       const FovealMatmulOptions* options, FovealMatmulPlan** plan,
                                       FovealMessage* message);
size_t foveal_matmul_plan_workspace_bytes(const FovealMatmulPlan* plan);
FovealStatus foveal_matmul_plan_run(const FovealMatmulPlan* plan, const FovealMatmulArgs* args,
                                    const FovealContext* context, FovealMessage* message);
void foveal_matmul_plan_destroy(FovealMatmulPlan* plan);

/* True = (code - zero) * scale. `zeros` may be null, and is then 8. */
typedef struct {
  size_t size;
  const DLTensor *codes, *scales, *zeros;
} FovealInt4Weights;

/* For codes [k, n], `packed` has contiguous int32 codes [(n + 15) / 16, k / 32, 64], and scales and
 * zeros of the given shapes and dtypes; integer zeros become int8. A first axis of groups is kept.
 */
FovealStatus foveal_pack_weights(const FovealInt4Weights* weights, const FovealInt4Weights* packed,
                                 const FovealContext* context, FovealMessage* message);

typedef struct {
  size_t size;
  const DLTensor *x, *weight, *residual, *out, *total;
} FovealNormArgs;

/* total = x + residual, and out = total * weight / sqrt(mean(total^2) + eps) over the last axis. */
FovealStatus foveal_rms_norm(const FovealNormArgs* args, double eps, const FovealContext* context,
                             FovealMessage* message);

/* ---- Rotary embeddings and caches: docs/rope.md and docs/caches.md ---- */

/* Either `frequencies`, or the tables `cos` and `sin`. */
typedef struct {
  size_t size;
  const double* frequencies; /* Radians a position, in the host's memory. */
  size_t pairs;              /* How many frequencies there are. */
  FovealOptionalReal magnitude;
  FovealOptionalInt position_limit;
  const DLTensor *cos, *sin;
  int64_t interleaved;
} FovealRope;

/* `positions` may be null, and `out` may be `x`. */
FovealStatus foveal_apply_rope(const DLTensor* x, const DLTensor* positions, const DLTensor* out,
                               const FovealRope* rope, int64_t layout, const FovealContext* context,
                               FovealMessage* message);

typedef struct {
  size_t size;
  const DLTensor *k, *v, *k_cache, *v_cache, *slots, *k_scale, *v_scale, *positions, *q;
} FovealAppendArgs;

/* Writes new tokens to their slots, the keys rotated if `rope` is not null. */
FovealStatus foveal_append(const FovealAppendArgs* args, const FovealRope* rope, int64_t layout,
                           const FovealContext* context, FovealMessage* message);

typedef struct {
  size_t size;
  size_t layers;
  const DLTensor *keys, *k_scale; /* Each points to one tensor for each layer. */
  const DLTensor *old_positions, *new_positions, *slots;
} FovealMoveArgs;

/* Turns cached keys from their old positions to their new ones. */
FovealStatus foveal_move_keys(const FovealMoveArgs* args, const FovealRope* rope, int64_t layout,
                              const FovealContext* context, FovealMessage* message);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
