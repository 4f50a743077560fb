#include "runtime/jit/kernel_store.h"

#include <filesystem>

#include "base/environment.h"
#include "base/text.h"
#include "runtime/jit/compiler.h"
#include "runtime/jit/embedded_headers.h"
#include "runtime/jit/files.h"

namespace foveal::cuda {
namespace {

constexpr std::string_view kRelease = FOVEAL_VERSION;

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

KernelStore::KernelStore(DiskCache disk, std::string bundle_path)
    : disk_(std::move(disk)), bundle_path_(std::move(bundle_path)) {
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
  static auto* const kStore =
      new KernelStore(DiskCache::from_environment(), core::environment("FOVEAL_BUNDLE"));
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
                                  source.name, " for ", architecture_name(architecture), ", and ",
                                  error.what()));
  }
}

std::size_t KernelStore::fill(const KernelSource& source, int architecture) {
  return DiskCache::entry_bytes(from_disk_or_compiler(source, architecture, /*must_keep=*/true));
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
  const Digest key = Hasher()
                         .add(kernel_key(source, architecture))
                         .add(compiler_info(architecture).build)
                         .digest();
  if (auto cached = disk_.find(source.name, key)) {
    ++from_disk_;
    return *std::move(cached);
  }
  std::string cubin = compile(source, architecture).cubin;
  ++compiled_;
  try {
    disk_.keep(source.name, key, cubin);
  } catch (const BackendError& error) {
    if (must_keep) {
      throw BackendError(core::join("could not write to the kernel cache '", disk_.folder(),
                                    "': ", error.what(), "; set FOVEAL_CACHE_DIR"));
    }
  }
  return cubin;
}

std::string KernelStore::bundle_error(std::string_view reason) const {
  return core::join("FOVEAL_BUNDLE=", bundle_path_, " cannot be used: ", reason,
                    "; make it again with `foveal warm`");
}

KernelCacheStatus KernelStore::status() const {
  KernelCacheStatus status{.max_bytes = disk_.max_bytes(),
                           .bundle = bundle_path_,
                           .bundle_entries = bundle_ ? bundle_->size() : 0,
                           .bundle_error = bundle_error_,
                           .from_bundle = from_bundle_,
                           .from_disk = from_disk_,
                           .compiled = compiled_};
  try {
    const CompilerInfo& compiler = compiler_info();
    status.compiler = core::join(compiler.name, " ", compiler.version, " at ", compiler.path);
  } catch (const BackendError& error) {
    status.compiler_missing = error.what();
  }
  std::error_code ignored;
  if (std::filesystem::exists(disk_.folder(), ignored) && !disk_.is_private()) return status;
  const DiskCache::Usage usage = disk_.usage();
  status.folder = disk_.folder();
  status.entries = usage.entries;
  status.bytes = usage.bytes;
  return status;
}

}  // namespace foveal::cuda
