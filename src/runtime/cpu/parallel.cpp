#include "runtime/cpu/parallel.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <fstream>
#include <mutex>
#include <sstream>
#include <string>
#include <thread>

namespace foveal::cpu {
namespace {

/// Runs one caller's jobs on a thread of its own, which lives as long as the process.
///
/// After a fork, GNU OpenMP still believes in the team of the thread that forked, and waits for
/// it for ever. A new thread gets a new team.
class Relay {
 public:
  Relay() {
    std::thread([this] { serve(); }).detach();
  }

  void run(const std::function<void()>& job) {
    std::unique_lock lock(mutex_);
    job_ = &job;
    changed_.notify_one();
    changed_.wait(lock, [this] { return job_ == nullptr; });
  }

 private:
  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [this] { return job_ != nullptr; });
      (*job_)();
      job_ = nullptr;
      changed_.notify_one();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  const std::function<void()>* job_ = nullptr;
};

/// Whether this thread came from a fork that no exec followed, by Linux's PF_FORKNOEXEC. That
/// catches a fork from before this library was loaded. Only a process's first thread can have.
bool born_of_fork() {
  std::string self;
  std::string thread;
  std::getline(std::ifstream("/proc/self/stat"), self);
  std::ifstream("/proc/thread-self/stat") >> thread;
  if (self.substr(0, self.find(' ')) != thread) return false;
  std::istringstream fields(self.substr(self.rfind(')') + 1));
  std::string skipped;
  for (int field = 0; field < 6; ++field) fields >> skipped;
  unsigned flags = 0;
  fields >> flags;
  return (flags & 0x40U) != 0;
}

struct ThreadState {
  bool forked = born_of_fork();
  Relay* relay = nullptr;  ///< Never freed: its thread does not end.
};

ThreadState& thread_state() {
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] {
    thread_state() = {true, nullptr};
  });
  thread_local ThreadState state;
  return state;
}

void run_on_openmp(int threads, int count, const std::function<void(int)>& task) {
#pragma omp parallel for num_threads(threads) schedule(static, 1)
  for (int index = 0; index < count; ++index) task(index);
}

}  // namespace

int processor_count() { return omp_get_num_procs(); }

int thread_count(const Context& context) {
  if (context.thread_pool != nullptr) return std::max(context.thread_pool->threads(), 1);
  return omp_in_parallel() != 0 ? 1 : omp_get_max_threads();
}

void parallel_for(const Context& context, int count, const std::function<void(int)>& task) {
  const int threads = thread_count(context);
  if (count <= 1 || threads == 1) {
    for (int index = 0; index < count; ++index) task(index);
    return;
  }
  if (context.thread_pool != nullptr) return context.thread_pool->run(count, task);

  // The team is always whole: GNU OpenMP ends the threads that a smaller team leaves out.
  ThreadState& state = thread_state();
  if (!state.forked) return run_on_openmp(threads, count, task);
  if (state.relay == nullptr) state.relay = new Relay;
  state.relay->run([&] { run_on_openmp(threads, count, task); });
}

void parallel_ranges(const Context& context, std::int64_t size, std::int64_t grain,
                     const std::function<void(std::int64_t, std::int64_t)>& task) {
  if (size <= 0) return;
  const std::int64_t count =
      std::clamp<std::int64_t>(size / std::max<std::int64_t>(grain, 1), 1, thread_count(context));
  parallel_for(context, static_cast<int>(count),
               [&](int index) { task(size * index / count, size * (index + 1) / count); });
}

}  // namespace foveal::cpu
