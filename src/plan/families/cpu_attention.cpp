#include "plan/families.h"

namespace foveal::planner {

void offer_cpu_attention(AttentionSearch& search) {
  search.refuse("cpu_attention: the kernel is not written yet");
}

}  // namespace foveal::planner
