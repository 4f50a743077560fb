// The CPU back end's parallel-for: the caller's ThreadPool, or else OpenMP's.
#pragma once

#include <cstdint>
#include <functional>

#include "foveal/context.h"

namespace foveal::cpu {

/// The processors that this process may run on.
int processor_count();

/// How many tasks can run at once for this call.
int thread_count(const Context& context);

/// Calls task(0) to task(count - 1), which must neither throw nor wait for each other.
void parallel_for(const Context& context, int count, const std::function<void(int)>& task);

/// Cuts [0, size) into at most one range for each thread, of about `grain` items or more, and
/// calls task(begin, end) for each.
void parallel_ranges(const Context& context, std::int64_t size, std::int64_t grain,
                     const std::function<void(std::int64_t, std::int64_t)>& task);

}  // namespace foveal::cpu
