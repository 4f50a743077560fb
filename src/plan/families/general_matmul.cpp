#include "plan/families.h"

namespace foveal::planner {

void offer_general_matmul(MatmulSearch& search) {
  search.refuse("general_matmul: the kernel is not written yet");
}

}  // namespace foveal::planner
