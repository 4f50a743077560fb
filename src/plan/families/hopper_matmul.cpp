#include "plan/families.h"

namespace foveal::planner {

void offer_hopper_matmul(MatmulSearch& search) {
  search.refuse("hopper_matmul: the kernel is not written yet");
}

}  // namespace foveal::planner
