#include "cuda/host/kernel_store.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "core/text.h"
#include "cuda/host/compiler.h"
#include "cuda/host/embedded_headers.h"
#include "cuda/host/files.h"

namespace foveal::cuda {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRelease = FOVEAL_VERSION;
constexpr const char* kEntrySuffix = ".kernel";

std::string environment(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string default_folder() {
  if (std::string given = environment("FOVEAL_CACHE_DIR"); !given.empty()) return given;
  if (const std::string base = environment("XDG_CACHE_HOME"); !base.empty())
    return base + "/foveal";
  const std::string home = environment("HOME");
  return home.empty() ? "" : home + "/.cache/foveal";
}

/// Root's folder is trusted too, so that an image can be filled when it is built.
bool is_private(const std::string& folder) {
  struct stat status {};
  return stat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         (status.st_uid == geteuid() || status.st_uid == 0) &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

std::optional<std::string> read_entry(const std::string& path, const Digest& key) {
  try {
    return Archive(read_file(path)).find(key);
  } catch (const BackendError&) {
    return std::nullopt;
  }
}

}  // namespace

Digest kernel_key(const KernelSource& source, int architecture) {
  Hasher hasher;
  hasher.add(source.text);
  for (const EmbeddedHeader& header : headers_included_by(source.text)) hasher.add(header.text);
  for (const std::string& option : compiler_options(architecture)) hasher.add(option);
  return hasher.digest();
}

void write_bundle(const std::string& path, const std::map<Digest, std::string>& cubins) {
  try {
    publish_file(path, Archive::serialize(kRelease, cubins), 0644);
  } catch (const BackendError& error) {
    throw BackendError(core::join("could not write the bundle ", path, ": ", error.what()));
  }
}

KernelStore::KernelStore(std::string folder, std::string bundle_path)
    : folder_(std::move(folder)), bundle_path_(std::move(bundle_path)) {
  while (folder_.size() > 1 && folder_.back() == '/') folder_.pop_back();
  if (bundle_path_.empty()) return;
  try {
    bundle_.emplace(read_file(bundle_path_));
    if (bundle_->release() != kRelease) {
      throw BackendError(core::join("it was made by another foveal than this one, ", kRelease));
    }
  } catch (const BackendError& error) {
    bundle_.reset();
    bundle_error_ = bundle_error(error.what());
  }
}

KernelStore& KernelStore::of_process() {
  static auto* const kStore = new KernelStore(default_folder(), environment("FOVEAL_BUNDLE"));
  return *kStore;
}

std::string KernelStore::cubin(const KernelSource& source, int architecture) {
  if (bundle_path_.empty()) return unbundled_cubin(source, architecture);
  if (auto bundled = from_bundle(kernel_key(source, architecture))) {
    ++from_bundle_;
    return *std::move(bundled);
  }
  try {
    return unbundled_cubin(source, architecture);
  } catch (const BackendError& error) {
    throw BackendError(core::join("the bundle ", bundle_path_, " lacks this call's build of ",
                                  source.name, " for sm_", architecture, ", and ", error.what()));
  }
}

void KernelStore::fill(const KernelSource& source, int architecture) {
  from_disk_or_compiler(source, architecture, /*must_keep=*/true);
}

std::optional<std::string> KernelStore::from_bundle(const Digest& key) const {
  if (!bundle_) throw BackendError(bundle_error_);
  try {
    return bundle_->find(key);
  } catch (const BackendError& error) {
    throw BackendError(bundle_error(error.what()));
  }
}

std::string KernelStore::from_disk_or_compiler(const KernelSource& source, int architecture,
                                               bool must_keep) {
  const Digest key =
      Hasher().add(kernel_key(source, architecture)).add(compiler_info().build).digest();
  const std::string path = core::join(folder_, "/", source.name, "-", to_hex(key), kEntrySuffix);
  if (auto cached = is_private(folder_) ? read_entry(path, key) : std::nullopt) {
    ++from_disk_;
    return *std::move(cached);
  }
  std::string cubin = compile(source, architecture).cubin;
  ++compiled_;
  try {
    keep(path, key, cubin);
  } catch (const BackendError& error) {
    if (must_keep) {
      throw BackendError(core::join("could not write to the kernel cache '", folder_,
                                    "': ", error.what(), "; set FOVEAL_CACHE_DIR"));
    }
  }
  return cubin;
}

void KernelStore::keep(const std::string& path, const Digest& key, const std::string& cubin) const {
  std::error_code ignored;
  fs::create_directories(fs::path(folder_).parent_path(), ignored);
  mkdir(folder_.c_str(), 0700);
  if (!is_private(folder_)) throw BackendError("it is not a folder that only you can write to");
  publish_file(path, Archive::serialize(kRelease, {{key, cubin}}), 0644);
}

std::string KernelStore::bundle_error(std::string_view reason) const {
  return core::join("FOVEAL_BUNDLE=", bundle_path_, " cannot be used: ", reason,
                    "; make it again with `foveal warm`");
}

KernelCacheStatus KernelStore::status() const {
  KernelCacheStatus status{.bundle = bundle_path_,
                           .bundle_entries = bundle_ ? bundle_->size() : 0,
                           .bundle_error = bundle_error_,
                           .from_bundle = from_bundle_,
                           .from_disk = from_disk_,
                           .compiled = compiled_};
  try {
    status.compiler = core::join("NVRTC ", compiler_info().version, " at ", compiler_info().path);
  } catch (const BackendError& error) {
    status.compiler_missing = error.what();
  }
  std::error_code error;
  if (fs::exists(folder_, error) && !is_private(folder_)) return status;
  status.folder = folder_;
  for (fs::directory_iterator entry(folder_, error); entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::uintmax_t bytes = entry->file_size(error);
    if (error || entry->path().extension() != kEntrySuffix) continue;
    ++status.entries;
    status.bytes += bytes;
  }
  return status;
}

}  // namespace foveal::cuda
