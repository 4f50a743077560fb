// Tells the threads of one launch when their caller's InterruptCheck has thrown.
#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <functional>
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
  const std::function<void()>* check_;
  std::thread::id caller_ = std::this_thread::get_id();
  std::chrono::steady_clock::time_point last_check_ = std::chrono::steady_clock::now();
  std::exception_ptr thrown_;
  std::atomic<bool> happened_ = false;
};

}  // namespace foveal::cpu
