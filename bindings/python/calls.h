// The arguments of attention and matmul, read from Python's.
#pragma once

#include "arrays.h"
#include "foveal/attention.h"
#include "foveal/matmul.h"

namespace foveal::python {

/// The results that the caller did not give are left as views with no address.
struct AttentionCall {
  /// What a plan keeps.
  struct Settings {
    AttentionOptions options;
    DType out_dtype = DType::none;
    bool return_lse = false;
  };

  /// `kwargs` may be null. With `planned`, only arrays are accepted.
  AttentionCall(nb::handle positional, nb::handle kwargs, const Settings* planned = nullptr);

  /// Allocates the missing results, and returns what the Python function does.
  nb::object results();

  Call call{"attention"};
  AttentionArgs args;
  Settings settings;

 private:
  bool read_array(const Argument& argument);
  bool read_option(const Argument& argument);

  nb::object out_, lse_;
};

struct MatmulCall {
  struct Settings {
    MatmulOptions options;
    DType out_dtype = DType::none;
  };

  MatmulCall(nb::handle positional, nb::handle kwargs, const Settings* planned = nullptr);

  nb::object results();

  Call call{"matmul"};
  MatmulArgs args;
  Settings settings;

 private:
  bool read_array(const Argument& argument);
  bool read_option(const Argument& argument);

  nb::object out_;
};

}  // namespace foveal::python
