#include "kernels/attention/xe/device/kernel.h"

namespace foveal::oneapi::xe {

template void launch_build<Scalar::e4m3>(sycl::queue&, const XeAttentionParams&);
template void launch_build<Scalar::i8>(sycl::queue&, const XeAttentionParams&);

}  // namespace foveal::oneapi::xe
