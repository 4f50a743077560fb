#include "plan/families.h"

namespace foveal::planner {

void offer_cpu_matmul(MatmulSearch& search) {
  search.refuse("cpu_matmul: the kernel is not written yet");
}

}  // namespace foveal::planner
