#include "runtime/jit/kernel_store.h"

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "runtime/jit/embedded_headers.h"
#include "runtime/jit/files.h"
#include "support/cuda_compile.h"

namespace foveal::cuda {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr int kArchitecture = 80;

KernelSource tiny(int value = 1) {
  return {"tiny",
          "#include \"base/integers.h\"\nextern \"C\" __global__ void tiny(int* p) { *p = " +
              std::to_string(value) + "; }"};
}

TEST(KernelSource, ABuildCanBringItsOwnCode) {
  FOVEAL_SKIP_WITHOUT_NVRTC();
  const auto build = [](std::string_view source) {
    return kernel_source<int*>({.name = "own",
                                .header = "base/integers.h",
                                .function = "write",
                                .config_type = "int",
                                .params_type = "Pointer",
                                .threads = 1,
                                .source = source},
                               7);
  };
  const std::string start = "using Pointer = int*; template <int kValue> void write(Pointer p) ";
  const KernelSource plain = build(start + "{ *p = kValue; }");
  const KernelSource doubled = build(start + "{ *p = 2 * kValue; }");
  EXPECT_NE(kernel_key(plain, kArchitecture), kernel_key(doubled, kArchitecture));
  EXPECT_NE(compile(plain, kArchitecture).cubin, compile(doubled, kArchitecture).cubin);
}

class Store : public ::testing::Test {
 protected:
  void SetUp() override {
    FOVEAL_SKIP_WITHOUT_NVRTC();
    std::string name = ::testing::TempDir() + "foveal-XXXXXX";
    root_ = mkdtemp(name.data());
  }
  void TearDown() override { fs::remove_all(root_); }

  [[nodiscard]] std::string folder() const { return root_ / "home" / "cache"; }
  [[nodiscard]] std::string bundle() const { return root_ / "kernels.bundle"; }
  [[nodiscard]] std::vector<fs::path> files() const {
    return {fs::directory_iterator(folder()), fs::directory_iterator()};
  }

  /// As a new process would.
  [[nodiscard]] KernelCacheStatus fetch(const std::string& bundle_path = "") const {
    static const std::string kExpected = compile(tiny(), kArchitecture).cubin;
    KernelStore store(DiskCache(folder()), bundle_path);
    EXPECT_TRUE(store.cubin(tiny(), kArchitecture) == kExpected);
    return store.status();
  }

  void write_tiny_bundle() const {
    write_bundle(bundle(),
                 {{kernel_key(tiny(), kArchitecture), compile(tiny(), kArchitecture).cubin}});
  }

  fs::path root_;
};

/// Returns the child's id.
template <class Work>
pid_t in_child(Work work) {
  const pid_t child = fork();
  if (child != 0) return child;
  try {
    work();
  } catch (...) {
    _exit(2);
  }
  _exit(::testing::Test::HasFailure() ? 1 : 0);
}

int status_of(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

TEST(KernelKey, CoversTheTextAndTheArchitecture) {
  EXPECT_EQ(kernel_key(tiny(), 80), kernel_key(tiny(), 80));
  EXPECT_NE(kernel_key(tiny(), 80), kernel_key(tiny(2), 80));
  EXPECT_NE(kernel_key(tiny(), 80), kernel_key(tiny(), 89));
}

TEST(KernelKey, FollowsIncludes) {
  std::vector<std::string> names;
  for (const auto& header : headers_included_by("#include \"ops/matmul/problem.h\"")) {
    names.emplace_back(header.name);
  }
  EXPECT_THAT(names, ::testing::ElementsAre("ops/matmul/problem.h", "base/arrays.h",
                                            "base/integers.h", "ops/faults.h"));
}

TEST_F(Store, CompilesOnceIntoAPrivateFolder) {
  EXPECT_EQ(fetch().compiled, 1);
  const KernelCacheStatus later = fetch();
  EXPECT_EQ(later.compiled, 0);
  EXPECT_EQ(later.from_disk, 1);
  EXPECT_EQ(later.entries, 1);
  EXPECT_EQ(fs::status(folder()).permissions(), fs::perms::owner_all);
}

TEST_F(Store, EightProcessesShareAColdCache) {
  std::array<pid_t, 8> children{};
  for (pid_t& child : children) child = in_child([&] { (void)fetch(); });
  for (const pid_t child : children) EXPECT_EQ(status_of(child), 0);
  EXPECT_EQ(files().size(), 1);
  EXPECT_EQ(fetch().from_disk, 1);
}

TEST_F(Store, ADamagedEntryIsRebuilt) {
  (void)fetch();
  const std::string entry = files().at(0);
  const std::string whole = read_file(entry);
  std::string flipped = whole;
  flipped[whole.size() / 2] ^= 1;
  for (const std::string& damaged : {std::string(), whole.substr(0, whole.size() / 2), flipped}) {
    publish_file(entry, damaged, 0600);
    EXPECT_EQ(fetch().compiled, 1);
    EXPECT_TRUE(read_file(entry) == whole);
  }
}

TEST_F(Store, ThreadsShareAStore) {
  KernelStore store(DiskCache(folder()), "");
  std::array<std::string, 6> cubins;
  std::vector<std::jthread> threads;
  threads.reserve(cubins.size());
  for (int i = 0; i < 6; ++i) {
    threads.emplace_back([&, i] { cubins[i] = store.cubin(tiny(i % 2), kArchitecture); });
  }
  threads.clear();
  for (int i = 2; i < 6; ++i) EXPECT_TRUE(cubins[i] == cubins[i % 2]);
  EXPECT_FALSE(cubins[0] == cubins[1]);
  EXPECT_EQ(files().size(), 2);
}

TEST_F(Store, AFullDiskCostsOnlyTime) {
  const pid_t child = in_child([&] {
    std::signal(SIGXFSZ, SIG_IGN);
    const rlimit hundred_bytes{100, 100};
    setrlimit(RLIMIT_FSIZE, &hundred_bytes);
    EXPECT_EQ(fetch().compiled, 1);
    EXPECT_THROW(KernelStore(DiskCache(folder()), "").fill(tiny(), kArchitecture), BackendError);
    EXPECT_THROW(write_tiny_bundle(), BackendError);
  });
  EXPECT_EQ(status_of(child), 0);
  EXPECT_TRUE(files().empty());
  EXPECT_FALSE(fs::exists(bundle()));
}

TEST_F(Store, AReadOnlyFolderIsStillRead) {
  (void)fetch();
  for (const fs::path& path : {root_, root_ / "home", fs::path(folder())})
    chmod(path.c_str(), 0555);
  const pid_t child = in_child([&] {
    constexpr uid_t kNobody = 65534;  // Permissions do not bind root.
    if (geteuid() == 0 && setuid(kNobody) != 0) return;
    EXPECT_EQ(fetch().from_disk, 1);
    KernelStore store(DiskCache(folder()), "");
    EXPECT_FALSE(store.cubin(tiny(2), kArchitecture).empty());
    EXPECT_THAT([&] { store.fill(tiny(2), kArchitecture); },
                ThrowsMessage<BackendError>(HasSubstr("FOVEAL_CACHE_DIR")));
  });
  EXPECT_EQ(status_of(child), 0);
  EXPECT_EQ(files().size(), 1);
  for (const fs::path& path : {root_, root_ / "home", fs::path(folder())})
    chmod(path.c_str(), 0700);
}

TEST_F(Store, AFolderThatOthersCanWriteIsNotUsed) {
  (void)fetch();
  fs::permissions(folder(), fs::perms::all);
  const KernelCacheStatus status = fetch();
  EXPECT_EQ(status.compiled, 1);
  EXPECT_EQ(status.folder, "");
}

TEST_F(Store, WorksWithNoFolder) {
  EXPECT_FALSE(KernelStore(DiskCache(""), "").cubin(tiny(), kArchitecture).empty());
}

TEST_F(Store, TheBundleComesFirstAndTheCompilerAfterIt) {
  write_tiny_bundle();
  EXPECT_EQ(fetch(bundle()).from_bundle, 1);
  EXPECT_FALSE(fs::exists(folder()));
  KernelStore store(DiskCache(folder()), bundle());
  store.cubin(tiny(2), kArchitecture);
  EXPECT_EQ(store.status().compiled, 1);
}

TEST_F(Store, ABadBundleIsAnErrorThatSaysWhy) {
  const auto expect_refusal = [&](const char* reason) {
    EXPECT_THAT([&] { (void)fetch(bundle()); }, ThrowsMessage<BackendError>(HasSubstr(reason)));
  };
  expect_refusal("No such file");
  write_tiny_bundle();
  std::string bytes = read_file(bundle());
  bytes.back() ^= 1;
  for (const auto& [contents, reason] : {std::pair<std::string, const char*>{bytes, "damaged"},
                                         {bytes.substr(0, 200), "cut short"},
                                         {"some text", "not a file of foveal kernels"},
                                         {std::string("FOVEALKB\2\0\0\0", 12), "format 2"},
                                         {Archive::serialize("0.0.1", {}), "another foveal"}}) {
    publish_file(bundle(), contents, 0600);
    expect_refusal(reason);
  }
}

TEST_F(Store, ABundleDoesNotTakeThePlaceOfAPipe) {
  ASSERT_EQ(mkfifo(bundle().c_str(), 0600), 0);
  EXPECT_THAT([&] { write_tiny_bundle(); }, ThrowsMessage<BackendError>(HasSubstr("regular file")));
  EXPECT_TRUE(fs::is_fifo(bundle()));
}

TEST_F(Store, ACompileErrorCarriesTheLog) {
  EXPECT_THAT(
      [&] {
        KernelStore(DiskCache(folder()), "").cubin({"broken", "nonsense"}, kArchitecture);
      },
      ThrowsMessage<BackendError>(HasSubstr("broken.cu(1): error")));
}

}  // namespace
}  // namespace foveal::cuda
