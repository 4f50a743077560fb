#pragma once

namespace foveal::cuda {

inline unsigned long long increment_in_order(unsigned long long* word) { return (*word)++; }
inline unsigned long long acquire(const unsigned long long* word) { return *word; }

}  // namespace foveal::cuda
