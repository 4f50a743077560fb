#include "api/faults.h"

#include <atomic>
#include <string>

#include "api/backends.h"
#include "base/text.h"

namespace foveal {

portable::FaultWords api::raise_faults(Device device, void* stream) {
  const portable::FaultWords faults = backend_for(device).fault_words(device.index, stream);
  std::string found;
  for (int fault = 0; faults.words != nullptr && fault < portable::kFaults; ++fault) {
    const std::atomic_ref word(faults.words[fault]);
    const int after = word.load(std::memory_order_relaxed) == 0 ? 0 : word.exchange(0);
    if (after == 0) continue;
    const auto kind = static_cast<portable::Fault>(fault);
    const char* const place = kind == portable::Fault::offsets ? " at entry "
                              : kind >= portable::Fault::slots ? " at token "
                                                               : " for sequence ";
    found +=
        core::join(found.empty() ? "" : " and ", portable::kFaultNames[fault], place, after - 1);
  }
  if (found.empty()) return faults;
  throw InvalidArgument(core::join(
      "a call on ", device, " met a bad value in ", found,
      ", so its result is wrong. It may be an earlier call: with FOVEAL_CHECK=1, the one at ",
      "fault raises instead, and gives the value"));
}

void check_faults(Device device, void* stream) { api::raise_faults(device, stream); }

}  // namespace foveal
