#include "plan/families.h"

namespace foveal::planner {

void offer_sycl_matmul(MatmulSearch& search) {
  search.refuse("sycl_matmul: the kernel is not written yet");
}

}  // namespace foveal::planner
