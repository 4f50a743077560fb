// The arguments of attention and matmul, read from Python's.
#pragma once

#include <tuple>

#include "arrays.h"
#include "foveal/attention.h"
#include "foveal/matmul.h"
#include "parameters.h"

namespace foveal::python {

template <class Args, class Options>
struct ParsedCall {
  /// What a plan keeps.
  struct Settings {
    Options options;
    DType out_dtype = DType::none;
    bool return_lse = false;
    std::int32_t b_packing = 0;
  };

  ParsedCall(const char* operation, Call::Kind kind) : call(operation, kind) {}

  template <class Part>
  Part& part() {
    return std::get<Part&>(std::tie(args, settings, settings.options, settings.options.plan));
  }

  Call call;
  /// The results that the caller did not give are left as views with no address.
  Args args;
  Settings settings;
  nb::object out, lse;
};

struct AttentionCall : ParsedCall<AttentionArgs, AttentionOptions> {
  static const Parameters<AttentionCall>& parameters();

  /// `kwargs` may be null. With `planned`, only arrays are accepted.
  AttentionCall(nb::handle positional, nb::handle kwargs, Call::Kind kind = Call::Kind::planning,
                const Settings* planned = nullptr);

  [[nodiscard]] std::vector<TensorView> result_views() const {
    return args.lse ? std::vector{args.out, args.lse} : std::vector{args.out};
  }
  /// Allocates the missing results, and returns what the Python function does.
  nb::object results();
};

struct MatmulCall : ParsedCall<MatmulArgs, MatmulOptions> {
  static const Parameters<MatmulCall>& parameters();

  MatmulCall(nb::handle positional, nb::handle kwargs, Call::Kind kind = Call::Kind::planning,
             const Settings* planned = nullptr)
      : MatmulCall(parameters(), positional, kwargs, kind, planned) {}

  [[nodiscard]] std::vector<TensorView> result_views() const { return {args.out}; }
  nb::object results();

  nb::handle packed;  ///< b, if it is a PackedWeights.

 protected:
  MatmulCall(const Parameters<MatmulCall>& declared, nb::handle positional, nb::handle kwargs,
             Call::Kind kind, const Settings* planned);
};

struct GroupedMatmulCall : MatmulCall {
  static const Parameters<MatmulCall>& parameters();

  GroupedMatmulCall(nb::handle positional, nb::handle kwargs,
                    Call::Kind kind = Call::Kind::planning, const Settings* planned = nullptr)
      : MatmulCall(parameters(), positional, kwargs, kind, planned) {}
};

}  // namespace foveal::python
