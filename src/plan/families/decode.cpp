#include "plan/families.h"

namespace foveal::planner {

void offer_decode(AttentionSearch& search) {
  search.refuse("decode: the kernel is not written yet");
}

}  // namespace foveal::planner
