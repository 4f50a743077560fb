// Keeps tiny weights from slowing a core.
#pragma once

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace foveal::cpu {

/// While it lives, this thread flushes subnormal results to zero. The weights of far-off scores are
/// subnormal, and each product with one costs Intel's cores over a hundred cycles.
class FlushSubnormals {
#ifdef __x86_64__
 public:
  FlushSubnormals() { _mm_setcsr(_MM_MASK_MASK | _MM_FLUSH_ZERO_ON); }
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;
  ~FlushSubnormals() { _mm_setcsr(saved_); }

 private:
  unsigned saved_ = _mm_getcsr();
#endif
};

}  // namespace foveal::cpu
