#include "kernels/attention/xe/device/kernel.h"

namespace foveal::oneapi::xe {

template void launch_build<Scalar::bf16>(sycl::queue&, const XeAttentionParams&);

}  // namespace foveal::oneapi::xe
