// The exceptions that foveal throws. Each message names the operation and the argument.
#pragma once

#include <stdexcept>

#define FOVEAL_API __attribute__((visibility("default")))

namespace foveal {

class FOVEAL_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A wrong shape, device, option or index. Nothing has been written. Python: ValueError.
class FOVEAL_API InvalidArgument : public Error {
 public:
  using Error::Error;
};

/// A wrong dtype. Nothing has been written. Python: TypeError.
class FOVEAL_API InvalidType : public InvalidArgument {
 public:
  using InvalidArgument::InvalidArgument;
};

/// Device memory or cache pages ran out. Python: MemoryError.
class FOVEAL_API OutOfMemory : public Error {
 public:
  using Error::Error;
};

/// A driver, compiler or runtime is missing or failed. Python: RuntimeError.
class FOVEAL_API BackendError : public Error {
 public:
  using Error::Error;
};

}  // namespace foveal
