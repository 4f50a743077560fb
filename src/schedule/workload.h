// A tile list as the host expects it to be, in a size that does not grow with the problem.
#pragma once

#include <cstddef>
#include <vector>

#include "ops/attention/tiles.h"
#include "ops/matmul/tiles.h"

namespace foveal::planner {

/// The share of L2 that operands can count on: the rest holds results and streamed inputs.
inline constexpr double kUsableL2 = 0.5;

/// The problem with lengths that the host can read. Those that live on the device are taken to be
/// at their bounds or, if packed, at their mean.
portable::AttentionProblem with_assumed_lengths(const portable::AttentionProblem& problem);

/// How many of a sequence's keys are read, at most, when so many are within its queries' reach.
double distinct_keys(const portable::AttentionProblem& problem, int in_reach);

/// The bytes of one key and its value, in one head.
double bytes_per_key(const portable::AttentionProblem& problem);

/// A tile list for the partitioner. Its steps repeat with each section, and a long section is
/// sampled.
class Workload {
 public:
  Workload(const portable::AttentionProblem& problem, const portable::AttentionTiling& tiling);
  Workload(const portable::MatmulProblem& problem, const portable::MatmulTiling& tiling);

  [[nodiscard]] int count() const { return count_; }
  [[nodiscard]] const portable::Divisor& run_length() const { return width_; }
  [[nodiscard]] int steps(int tile) const {
    return samples_[static_cast<std::size_t>(runs_.remainder(width_.quotient(tile)) >> shift_)];
  }

  /// The sum of `of(steps)` over all tiles.
  template <class Function>
  [[nodiscard]] double sum(Function of) const {
    double section = 0;
    int run = 0;
    for (const int steps : samples_) {
      const int runs = portable::lesser(1 << shift_, runs_.value - run);
      section += static_cast<double>(of(steps)) * runs;
      run += runs;
    }
    return section / runs_.value * count_;
  }

  /// The real list's count. A packed batch has more tiles than count(): some are empty.
  [[nodiscard]] int real_count() const { return real_count_; }
  [[nodiscard]] int longest() const { return longest_; }
  /// No real tile has more steps, whatever the index arrays hold.
  [[nodiscard]] int step_bound() const { return step_bound_; }
  [[nodiscard]] bool lengths_known() const { return lengths_known_; }
  /// Whether sequences may turn out to differ in length.
  [[nodiscard]] bool may_be_ragged() const { return may_be_ragged_; }
  /// Whether all the real tiles have the same steps.
  [[nodiscard]] bool even() const { return even_; }

  [[nodiscard]] double step_bytes() const { return step_bytes_; }
  /// The distinct operand bytes that `tiles` neighbouring tiles read.
  [[nodiscard]] double footprint_bytes(int tiles) const;

 private:
  int count_ = 0;
  int real_count_ = 0;
  portable::Divisor width_;
  portable::Divisor runs_;  ///< In a section.
  int shift_ = 0;           ///< A sample stands for 2^shift_ runs.
  std::vector<int> samples_;
  int longest_ = 0;
  int step_bound_ = 0;
  bool lengths_known_ = true;
  bool may_be_ragged_ = false;
  bool even_ = true;
  double step_bytes_ = 0;
  double operand_bytes_ = 0;
  bool tiles_form_grid_ = false;  ///< Whether n tiles share their operands as a square does.
};

}  // namespace foveal::planner
