// The CPU back end.
#pragma once

#include "runtime/runtime.h"

namespace foveal::cpu {

/// The part that src/kernels defines. The rest is in runtime.cpp.
class BackendKernels : public planner::Backend {
 public:
  void transfer(const portable::Transfer& transfer, std::span<const portable::u64> constants,
                int device, const Context& context) const override;
  void merge(const portable::Merge& merge, int device, const Context& context) const override;
  void normalise(const portable::Norm& norm, int device, const Context& context) const override;
  void scan_mask(const portable::MaskScan& scan, int device, const Context& context) const override;
  void copy(const TensorView& from, const TensorView& to, const Context& context) const override;
};

const planner::Backend& backend();

}  // namespace foveal::cpu
