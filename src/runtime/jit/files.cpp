#include "runtime/jit/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <system_error>

#include "foveal/error.h"

namespace foveal::cuda {
namespace {

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

BackendError system_error() { return BackendError{std::generic_category().message(errno)}; }

void require_regular(const struct stat& status) {
  if (!S_ISREG(status.st_mode)) throw BackendError("it is not a regular file");
}

File adopt(int descriptor, const char* mode) {
  if (descriptor < 0) throw system_error();
  File file(fdopen(descriptor, mode), &std::fclose);
  if (!file) {
    close(descriptor);
    throw system_error();
  }
  return file;
}

}  // namespace

std::string read_file(const std::string& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const File file = adopt(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), "r");
  struct stat status {};
  if (fstat(fileno(file.get()), &status) != 0) throw system_error();
  require_regular(status);
  std::string bytes(status.st_size, '\0');
  bytes.resize(std::fread(bytes.data(), 1, bytes.size(), file.get()));
  return bytes;
}

void publish_file(const std::string& path, std::string_view bytes, mode_t mode) {
  // A rename would put the file in the place of a pipe, or of a device such as /dev/null.
  if (struct stat old{}; stat(path.c_str(), &old) == 0) require_regular(old);
  std::string draft = path + ".XXXXXX";
  File file = adopt(mkostemp(draft.data(), O_CLOEXEC), "w");
  if (fchmod(fileno(file.get()), mode) == 0 &&
      std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size() &&
      std::fclose(file.release()) == 0 && std::rename(draft.c_str(), path.c_str()) == 0) {
    return;
  }
  const int reason = errno;
  unlink(draft.c_str());
  errno = reason;
  throw system_error();
}

}  // namespace foveal::cuda
