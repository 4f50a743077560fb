// What a back end offers for RoPE, moves, appends and merges. These need no plan and no workspace.
#pragma once

#include <span>

#include "foveal/context.h"
#include "ops/merge/problem.h"
#include "ops/transfer/problem.h"

namespace foveal::core {

/// One for each DeviceKind. A problem with nothing to do never reaches it.
class CacheKernels {
 public:
  virtual ~CacheKernels() = default;

  /// `constants` is on the host, and holds portable::kMaxConstants words at most.
  virtual void transfer(const portable::Transfer& transfer,
                        std::span<const portable::u64> constants, int device,
                        const Context& context) const = 0;
  virtual void merge(const portable::Merge& merge, int device, const Context& context) const = 0;
};

}  // namespace foveal::core
