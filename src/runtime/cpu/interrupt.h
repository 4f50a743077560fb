// Tells the threads of one launch when their caller's InterruptCheck has thrown.
#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <functional>
#include <optional>
#include <thread>

namespace foveal::cpu {

class Interruption {
 public:
  /// On the calling thread.
  Interruption();

  /// For any thread to ask between two pieces of work.
  [[nodiscard]] bool happened();
  /// Once all threads are done.
  void throw_if_happened() const;

 private:
  void check_if_due();

  const std::function<void()>* check_;
  std::thread::id caller_ = std::this_thread::get_id();
  bool has_begun_ = false;
  std::optional<std::chrono::steady_clock::time_point> next_check_;
  std::exception_ptr thrown_;
  std::atomic<bool> happened_ = false;
};

}  // namespace foveal::cpu
