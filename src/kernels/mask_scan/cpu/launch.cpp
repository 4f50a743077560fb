// Prepares a mask on the CPU.
#include "runtime/cpu/parallel.h"
#include "runtime/cpu/runtime.h"

namespace foveal::cpu {

void BackendKernels::scan_mask(const portable::MaskScan& scan, int /*device*/,
                               const Context& context) const {
  constexpr std::int64_t kBlocksWorthAThread = 16;
  parallel_ranges(context, scan.count, kBlocksWorthAThread,
                  [&](std::int64_t begin, std::int64_t end) {
                    for (std::int64_t block = begin; block < end; ++block)
                      scan.blocks[block] = scan.flags<1>(block, 0);
                  });
}

}  // namespace foveal::cpu
