// Whole files, read and written so that processes need no locks between them.
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

namespace foveal::cuda {

/// Throws BackendError with the system's reason.
std::string read_file(const std::string& path);

/// Writes beside `path` and renames, so that a reader sees the old file or the whole new one.
/// Throws BackendError with the system's reason, and then leaves nothing behind.
void publish_file(const std::string& path, std::string_view bytes, mode_t mode);

}  // namespace foveal::cuda
