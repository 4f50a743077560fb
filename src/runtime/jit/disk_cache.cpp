#include "runtime/jit/disk_cache.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <filesystem>
#include <vector>

#include "base/environment.h"
#include "base/text.h"
#include "runtime/jit/archive.h"
#include "runtime/jit/files.h"

namespace foveal::cuda {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSuffix = ".kernel";
/// What publish_file() adds to a name until the file is whole.
constexpr const char* kDraftPattern = ".??????";
/// No writer takes this long, so an older draft is one that a killed process left.
constexpr std::chrono::hours kDraftLife{1};

struct File {
  fs::path path;
  std::size_t bytes;
  fs::file_time_type used;
};

/// Those named as entries are, and then `ending`: the folder may hold the user's own files too.
/// Another process may delete any of them at any time.
std::vector<File> files_in(const std::string& folder, const char* ending = "") {
  std::string pattern = "*-";
  for (std::size_t digit = 0; digit < 2 * sizeof(Digest); ++digit) pattern += "[0-9a-f]";
  pattern += core::join(kSuffix, ending);

  std::vector<File> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); entry != fs::directory_iterator();
       entry.increment(error)) {
    if (fnmatch(pattern.c_str(), entry->path().filename().c_str(), 0) != 0) continue;
    const std::uintmax_t bytes = entry->file_size(error);
    if (error) continue;
    const fs::file_time_type used = entry->last_write_time(error);
    if (!error) files.push_back({entry->path(), bytes, used});
  }
  return files;
}

std::string folder_from_environment() {
  if (std::string given = core::environment("FOVEAL_CACHE_DIR"); !given.empty()) return given;
  if (std::string base = core::environment("XDG_CACHE_HOME"); !base.empty())
    return base + "/foveal";
  const std::string home = core::environment("HOME");
  return home.empty() ? "" : home + "/.cache/foveal";
}

std::size_t max_bytes_from_environment() {
  const std::string text = core::environment("FOVEAL_CACHE_MIB");
  if (text.empty()) return DiskCache::kDefaultBytes;
  std::uint32_t mebibytes = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), mebibytes);
  if (error != std::errc() || end != text.data() + text.size()) {
    throw InvalidArgument(
        core::join("FOVEAL_CACHE_MIB is '", text, "'; expected a whole number of mebibytes"));
  }
  return std::size_t{mebibytes} << 20U;
}

}  // namespace

DiskCache::DiskCache(const std::string& folder, std::size_t max_bytes) : max_bytes_(max_bytes) {
  // The process may change its working folder later.
  std::error_code ignored;
  folder_ = fs::absolute(folder, ignored);
  while (folder_.size() > 1 && folder_.back() == '/') folder_.pop_back();
}

DiskCache DiskCache::from_environment() {
  return DiskCache(folder_from_environment(), max_bytes_from_environment());
}

bool DiskCache::is_private() const {
  // Root's folder is trusted too, so that an image can be filled when it is built.
  struct stat status {};
  return stat(folder_.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         (status.st_uid == geteuid() || status.st_uid == 0) &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

DiskCache::Usage DiskCache::usage() const {
  Usage usage;
  for (const File& entry : files_in(folder_))
    usage = {usage.entries + 1, usage.bytes + entry.bytes};
  return usage;
}

std::optional<std::string> DiskCache::find(std::string_view name, const Digest& key) const {
  if (!is_private()) return std::nullopt;
  const std::string path = path_of(name, key);
  // The time of access would not do: many file systems do not keep it.
  utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
  try {
    return Archive(read_file(path)).find(key);
  } catch (const BackendError&) {
    return std::nullopt;
  }
}

void DiskCache::keep(std::string_view name, const Digest& key, const std::string& cubin) const {
  std::error_code ignored;
  fs::create_directories(fs::path(folder_).parent_path(), ignored);
  mkdir(folder_.c_str(), 0700);
  if (!is_private()) throw BackendError("it is not a folder that only you can write to");
  publish_file(path_of(name, key), Archive::serialize(FOVEAL_VERSION, {{key, cubin}}), 0644);
  trim();
}

std::size_t DiskCache::entry_bytes(const std::string& cubin) {
  return Archive::serialize(FOVEAL_VERSION, {{Digest{}, ""}}).size() + cubin.size();
}

std::string DiskCache::path_of(std::string_view name, const Digest& key) const {
  return core::join(folder_, "/", name, "-", to_hex(key), kSuffix);
}

/// Processes that trim at once pick the same files, and a reader that has one open still reads it.
void DiskCache::trim() const {
  for (const File& draft : files_in(folder_, kDraftPattern)) {
    if (draft.used < fs::file_time_type::clock::now() - kDraftLife) unlink(draft.path.c_str());
  }
  std::vector<File> entries = files_in(folder_);
  std::ranges::sort(entries, [](const File& a, const File& b) {
    return std::tie(a.used, a.path) > std::tie(b.used, b.path);
  });
  std::size_t bytes = 0;
  for (const File& entry : entries) {
    bytes += entry.bytes;
    if (bytes > max_bytes_) unlink(entry.path.c_str());
  }
}

}  // namespace foveal::cuda
