#include "plan/families.h"

namespace foveal::planner {

void offer_hopper_attention(AttentionSearch& search) {
  search.refuse("hopper_attention: the kernel is not written yet");
}

}  // namespace foveal::planner
