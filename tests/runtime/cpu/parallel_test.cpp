#include "runtime/cpu/parallel.h"

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

namespace foveal::cpu {
namespace {

using ::testing::Each;

std::vector<int> visits(const Context& context, int size, int grain) {
  std::vector<int> counts(size);
  parallel_ranges(context, size, grain, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t index = begin; index < end; ++index) ++counts[index];
  });
  return counts;
}

class CountingPool : public ThreadPool {
 public:
  [[nodiscard]] int threads() const override { return 5; }
  void run(int count, const std::function<void(int)>& task) override {
    for (int index = count - 1; index >= 0; --index, ++tasks) task(index);
  }
  int tasks = 0;
};

TEST(Parallel, RangesCoverEachItemOnce) {
  for (const int size : {0, 1, 7, 1000}) {
    for (const int grain : {0, 1, 64}) EXPECT_THAT(visits({}, size, grain), Each(1));
  }
}

TEST(Parallel, UsesTheCallersPool) {
  CountingPool pool;
  EXPECT_THAT(visits({.thread_pool = &pool}, 103, 1), Each(1));
  EXPECT_EQ(pool.tasks, 5);
}

/// Whether threads still work here, and in a line of that many descendants.
bool works_through_forks(int generations) {
  if (std::ranges::count(visits({}, 100, 1), 1) != 100) return false;
  if (generations == 0) return true;
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    _exit(works_through_forks(generations - 1) ? 0 : 1);
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

TEST(Parallel, WorksAfterAFork) { EXPECT_TRUE(works_through_forks(2)); }

}  // namespace
}  // namespace foveal::cpu
