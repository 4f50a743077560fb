#include "plan/families.h"

namespace foveal::planner {

void offer_general_attention(AttentionSearch& search) {
  search.refuse("general_attention: the kernel is not written yet");
}

}  // namespace foveal::planner
