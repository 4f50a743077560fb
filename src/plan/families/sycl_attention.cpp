#include "plan/families.h"

namespace foveal::planner {

void offer_sycl_attention(AttentionSearch& search) {
  search.refuse("sycl_attention: the kernel is not written yet");
}

}  // namespace foveal::planner
