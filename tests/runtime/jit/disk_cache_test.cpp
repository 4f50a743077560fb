#include "runtime/jit/disk_cache.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "foveal/error.h"

namespace foveal::cuda {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using ::testing::ElementsAre;

Digest key_of(int kernel) { return Hasher().add(std::to_string(kernel)).digest(); }
std::string cubin_of(int kernel) { return std::string(1000, static_cast<char>(kernel)); }

class Disk : public ::testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder_); }

  [[nodiscard]] DiskCache with_room_for(std::size_t entries) const {
    return DiskCache(folder_, entries * DiskCache::entry_bytes(cubin_of(0)));
  }

  [[nodiscard]] fs::path path_of(int kernel, const char* ending = "") const {
    return folder_ / ("k-" + to_hex(key_of(kernel)) + ".kernel" + ending);
  }

  void let_pass(std::chrono::minutes time) const {
    for (const auto& file : fs::directory_iterator(folder_)) {
      fs::last_write_time(file, file.last_write_time() - time);
    }
  }

  void keep(const DiskCache& cache, int kernel) const {
    let_pass(1min);
    cache.keep("k", key_of(kernel), cubin_of(kernel));
  }

  [[nodiscard]] std::vector<int> kept() const {
    std::vector<int> kernels;
    for (int kernel = 0; kernel < 10; ++kernel) {
      if (fs::exists(path_of(kernel))) kernels.push_back(kernel);
    }
    return kernels;
  }

  std::string name_ = ::testing::TempDir() + "foveal-XXXXXX";
  fs::path folder_ = mkdtemp(name_.data());
};

TEST_F(Disk, TheLeastRecentlyUsedEntriesGo) {
  const DiskCache cache = with_room_for(3);
  for (const int kernel : {0, 1, 2}) keep(cache, kernel);
  EXPECT_EQ(cache.usage().bytes, cache.max_bytes());
  let_pass(1min);
  EXPECT_EQ(cache.find("k", key_of(0)), cubin_of(0));
  keep(cache, 3);
  EXPECT_THAT(kept(), ElementsAre(0, 2, 3));
  EXPECT_EQ(cache.find("k", key_of(1)), std::nullopt);

  keep(with_room_for(1), 4);
  EXPECT_THAT(kept(), ElementsAre(4));
}

TEST_F(Disk, OnlyEntriesAndAbandonedDraftsAreDeleted) {
  const std::vector<fs::path> others{folder_ / "notes.txt", folder_ / "my-own.kernel",
                                     path_of(1, ".old")};
  for (const fs::path& path : others) std::ofstream(path) << "the user's";
  std::ofstream(path_of(2, ".a1B2c3")) << "abandoned";
  let_pass(2h);
  std::ofstream(path_of(3, ".a1B2c3")) << "being written";

  keep(with_room_for(0), 0);
  EXPECT_THAT(kept(), ElementsAre());
  EXPECT_FALSE(fs::exists(path_of(2, ".a1B2c3")));
  EXPECT_TRUE(fs::exists(path_of(3, ".a1B2c3")));
  for (const fs::path& path : others) EXPECT_TRUE(fs::exists(path)) << path;
}

// Caches share nothing but the folder, so threads meet just as processes do.
TEST_F(Disk, CachesThatEvictEachOthersEntriesReadTheRightOneOrNone) {
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([thread, cache = with_room_for(3)] {
      for (int round = 0; round < 100; ++round) {
        const int kernel = (thread + round) % 10;
        EXPECT_EQ(cache.find("k", key_of(kernel)).value_or(cubin_of(kernel)), cubin_of(kernel));
        cache.keep("k", key_of(kernel), cubin_of(kernel));
      }
    });
  }
  threads.clear();
  EXPECT_LE(std::distance(fs::directory_iterator(folder_), {}), 3);
}

TEST_F(Disk, ARelativeFolderStaysWhereItWas) {
  const fs::path before = fs::current_path();
  fs::current_path(folder_);
  const DiskCache cache(".");
  fs::current_path(before);
  keep(cache, 0);
  EXPECT_THAT(kept(), ElementsAre(0));
}

TEST(DiskBound, ComesFromTheEnvironment) {
  setenv("FOVEAL_CACHE_MIB", "3", 1);
  EXPECT_EQ(DiskCache::from_environment().max_bytes(), 3U << 20U);
  for (const char* bad : {"-1", "1.5", "2G", "99999999999"}) {
    setenv("FOVEAL_CACHE_MIB", bad, 1);
    EXPECT_THAT(DiskCache::from_environment, ::testing::ThrowsMessage<InvalidArgument>(
                                                 ::testing::HasSubstr("FOVEAL_CACHE_MIB")));
  }
  unsetenv("FOVEAL_CACHE_MIB");
  EXPECT_EQ(DiskCache::from_environment().max_bytes(), 1U << 30U);
}

}  // namespace
}  // namespace foveal::cuda
