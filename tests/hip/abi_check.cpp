// Compiles only if foveal's own declarations of HIP and hipRTC agree with AMD's headers.
#define __HIP_DISABLE_CPP_FUNCTIONS__
#include <hip/hcc_detail/hiprtc.h>
#include <hip/hip_runtime_api.h>

#include <type_traits>

#include "runtime/hip/driver.h"
#include "runtime/hip/libraries.h"

namespace foveal::hip {
namespace {

/// An enum goes as an int, and a handle as a void*. Other pointers must lead to alike types.
template <class Ours, class Theirs>
constexpr bool alike() {
  if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    using OurTarget = std::remove_cv_t<std::remove_pointer_t<Ours>>;
    using TheirTarget = std::remove_cv_t<std::remove_pointer_t<Theirs>>;
    if constexpr (std::is_void_v<OurTarget>) {
      return std::is_void_v<TheirTarget> || std::is_class_v<TheirTarget>;
    } else {
      return alike<OurTarget, TheirTarget>();
    }
  } else if constexpr (std::is_enum_v<Theirs> || std::is_class_v<Theirs>) {
    return sizeof(Ours) == sizeof(Theirs) && std::is_class_v<Ours> == std::is_class_v<Theirs>;
  } else {
    return std::is_same_v<Ours, Theirs>;
  }
}

template <class Ours, class Theirs>
constexpr bool kSame = false;
template <class OurResult, class... Ours, class TheirResult, class... Theirs>
constexpr bool kSame<OurResult (*)(Ours...), TheirResult (*)(Theirs...)> =
    alike<OurResult, TheirResult>() && (alike<Ours, Theirs>() && ...);

// The header overloads this one with a template.
extern decltype(*static_cast<hipError_t (*)(void**, size_t, hipMemPool_t, hipStream_t)>(
    ::hipMallocFromPoolAsync)) hipMallocFromPoolAsync;

#define CHECK_HIP(member, symbol) static_assert(kSame<decltype(Driver::member), decltype(&symbol)>);
#define CHECK_RTC(member, symbol) \
  static_assert(kSame<decltype(cuda::Rtc::member), decltype(&symbol)>);
FOVEAL_HIP_FUNCTIONS(CHECK_HIP)
FOVEAL_HIPRTC_FUNCTIONS(CHECK_RTC)
static_assert(!kSame<decltype(Driver::set_device), decltype(&hipGetDevice)>);

// None is left out of the lists.
#define COUNT(member, symbol) +sizeof(void*)
static_assert(sizeof(Driver) == 0 FOVEAL_HIP_FUNCTIONS(COUNT));
static_assert(sizeof(cuda::Rtc) == sizeof(cuda::CompilerInfo) FOVEAL_HIPRTC_FUNCTIONS(COUNT));

template <class Ours, class Theirs>
constexpr bool same(Ours ours, Theirs theirs) {
  return static_cast<long>(ours) == static_cast<long>(theirs);
}

static_assert(same(0, HIPRTC_SUCCESS) && same(0, hipStreamCaptureStatusNone));
static_assert(same(Result::success, hipSuccess));
static_assert(same(Result::out_of_memory, hipErrorOutOfMemory));
static_assert(same(Result::no_device, hipErrorNoDevice));
static_assert(same(CopyKind::to_device, hipMemcpyHostToDevice));
static_assert(same(CopyKind::to_host, hipMemcpyDeviceToHost));
static_assert(same(kPoolReleaseThreshold, hipMemPoolAttrReleaseThreshold));
static_assert(same(kRelaxedCaptureMode, hipStreamCaptureModeRelaxed));
static_assert(same(kNonBlockingStream, hipStreamNonBlocking));
static_assert(same(kSharedWithDevices,
                   hipHostMallocPortable | hipHostMallocMapped | hipHostMallocCoherent));
static_assert(same(PoolProperties().allocation_type, hipMemAllocationTypePinned));
static_assert(same(PoolProperties().handle_types, hipMemHandleTypeNone));
static_assert(same(PoolProperties().location_type, hipMemLocationTypeDevice));

#define SAME_FIELD(Ours, ours, Theirs, theirs)                      \
  static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs) && \
                sizeof(Ours::ours) == sizeof(Theirs::theirs))
SAME_FIELD(DeviceProperties, name, hipDeviceProp_t, name);
SAME_FIELD(DeviceProperties, shared_bytes_per_block, hipDeviceProp_t, sharedMemPerBlock);
SAME_FIELD(DeviceProperties, compute_units, hipDeviceProp_t, multiProcessorCount);
SAME_FIELD(DeviceProperties, architecture, hipDeviceProp_t, gcnArchName);
SAME_FIELD(PoolProperties, allocation_type, hipMemPoolProps, allocType);
SAME_FIELD(PoolProperties, handle_types, hipMemPoolProps, handleTypes);
SAME_FIELD(PoolProperties, location_type, hipMemPoolProps, location.type);
SAME_FIELD(PoolProperties, device, hipMemPoolProps, location.id);

}  // namespace
}  // namespace foveal::hip
