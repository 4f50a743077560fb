#include "runtime/cpu/interrupt.h"

#include <utility>

#include "foveal/internal/interrupt.h"

namespace foveal {
namespace {

/// Rare enough that a check may wait for a lock, as Python's does.
constexpr std::chrono::milliseconds kBetweenChecks{250};

thread_local const std::function<void()>* current_check = nullptr;

}  // namespace

internal::InterruptCheck::InterruptCheck(std::function<void()> check)
    : check_(std::move(check)), outer_(std::exchange(current_check, &check_)) {}

internal::InterruptCheck::~InterruptCheck() { current_check = outer_; }

cpu::Interruption::Interruption() : check_(current_check) {}

bool cpu::Interruption::happened() {
  if (check_ != nullptr && std::this_thread::get_id() == caller_ && !thrown_) check_if_due();
  return happened_.load(std::memory_order_relaxed);
}

void cpu::Interruption::check_if_due() {
  if (!std::exchange(has_begun_, true)) return;  // A call of one piece does not read the clock.
  const auto now = std::chrono::steady_clock::now();
  if (!next_check_) next_check_ = now + kBetweenChecks;
  if (now < *next_check_) return;
  next_check_ = now + kBetweenChecks;
  try {
    (*check_)();
  } catch (const std::exception&) {
    thrown_ = std::current_exception();
    happened_.store(true, std::memory_order_relaxed);
  }
}

void cpu::Interruption::throw_if_happened() const {
  if (thrown_) std::rethrow_exception(thrown_);
}

}  // namespace foveal
