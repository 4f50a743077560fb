/* One decode step through the C API: append a token to each of two paged sequences, and attend.
 *
 *     cc paged_attention.c $(pkg-config --cflags --libs foveal) -lm
 */
#include <foveal.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { BATCH = 2, HEADS = 4, KV_HEADS = 2, DIM = 8, PAGES = 5, PAGE = 4, COLUMNS = 3 };

static DLTensor on_cpu(void* data, uint8_t code, int32_t ndim, int64_t* shape) {
  DLTensor tensor = {.data = data, .ndim = ndim, .shape = shape};
  tensor.device.device_type = kDLCPU;
  tensor.dtype = (DLDataType){code, 32, 1};
  return tensor;
}

static float keys[PAGES][PAGE][KV_HEADS][DIM], values[PAGES][PAGE][KV_HEADS][DIM];
static float queries[BATCH][HEADS][DIM], results[BATCH][HEADS][DIM];
static float new_keys[BATCH][KV_HEADS][DIM], new_values[BATCH][KV_HEADS][DIM];
static int32_t table[BATCH][COLUMNS] = {{4, 0, 2}, {3, 1, -1}};
static int32_t lengths[BATCH] = {10, 5}; /* With the new token. */

static void fill(void* array, size_t bytes, float step) {
  float* numbers = array;
  for (size_t i = 0; i < bytes / sizeof(float); ++i) numbers[i] = sinf(step * (float)i);
}

/* One element of the result, by the definition. */
static double expected(int sequence, int head, int channel) {
  const int kv_head = head / (HEADS / KV_HEADS);
  double sum = 0, total = 0;
  for (int token = 0; token < lengths[sequence]; ++token) {
    const int page = table[sequence][token / PAGE], is_new = token == lengths[sequence] - 1;
    const float* key = is_new ? new_keys[sequence][kv_head] : keys[page][token % PAGE][kv_head];
    const float* value =
        is_new ? new_values[sequence][kv_head] : values[page][token % PAGE][kv_head];
    double score = 0;
    for (int i = 0; i < DIM; ++i) score += queries[sequence][head][i] * key[i];
    const double weight = exp(score / sqrt(DIM));
    sum += weight * value[channel];
    total += weight;
  }
  return sum / total;
}

int main(void) {
  fill(keys, sizeof keys, 0.7F);
  fill(values, sizeof values, 1.3F);
  fill(queries, sizeof queries, 2.1F);
  fill(new_keys, sizeof new_keys, 0.4F);
  fill(new_values, sizeof new_values, 0.9F);
  int32_t last_slots[BATCH];
  for (int sequence = 0; sequence < BATCH; ++sequence) {
    const int token = lengths[sequence] - 1;
    last_slots[sequence] = table[sequence][token / PAGE] * PAGE + token % PAGE;
  }

  int64_t pool[] = {PAGES, PAGE, KV_HEADS, DIM}, step[] = {BATCH, 1, HEADS, DIM};
  int64_t kv_step[] = {BATCH, 1, KV_HEADS, DIM}, rows[] = {BATCH, COLUMNS};
  const DLTensor k_cache = on_cpu(keys, kDLFloat, 4, pool);
  const DLTensor v_cache = on_cpu(values, kDLFloat, 4, pool);
  const DLTensor q = on_cpu(queries, kDLFloat, 4, step);
  const DLTensor out = on_cpu(results, kDLFloat, 4, step);
  const DLTensor k = on_cpu(new_keys, kDLFloat, 4, kv_step);
  const DLTensor v = on_cpu(new_values, kDLFloat, 4, kv_step);
  const DLTensor slots = on_cpu(last_slots, kDLInt, 2, step);
  const DLTensor page_table = on_cpu(table, kDLInt, 2, rows);
  const DLTensor kv_lens = on_cpu(lengths, kDLInt, 1, rows);

  const FovealAppendArgs token = {.size = sizeof token,
                                  .k = &k,
                                  .v = &v,
                                  .k_cache = &k_cache,
                                  .v_cache = &v_cache,
                                  .slots = &slots};
  const FovealAttentionArgs args = {.size = sizeof args,
                                    .q = &q,
                                    .k = &k_cache,
                                    .v = &v_cache,
                                    .out = &out,
                                    .kv_lens = &kv_lens,
                                    .page_table = &page_table};
  const FovealAttentionOptions options = {.size = sizeof options, .causal = FOVEAL_BOTTOM_RIGHT};
  FovealMessage message;
  if (foveal_append(&token, NULL, FOVEAL_BSHD, NULL, &message) != FOVEAL_OK ||
      foveal_attention(&args, &options, NULL, &message) != FOVEAL_OK) {
    fprintf(stderr, "%s\n", message.text);
    return 1;
  }

  int wrong = 0;
  for (int row = 0; row < BATCH * HEADS; ++row) {
    for (int i = 0; i < DIM; ++i) {
      const int sequence = row / HEADS, head = row % HEADS;
      wrong += !(fabs(results[sequence][head][i] - expected(sequence, head, i)) < 1e-5);
    }
  }
  printf("foveal %s: %d of %d results are wrong\n", foveal_version(), wrong, BATCH * HEADS * DIM);

  table[0][1] = PAGES; /* Past the pool. */
  const FovealStatus status = foveal_attention(&args, &options, NULL, &message);
  printf("status %d, %s\n", (int)status, message.text);
  return wrong != 0 || status != FOVEAL_INVALID_ARGUMENT || !strstr(message.text, "page_table");
}
