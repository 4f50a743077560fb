#include "ops/attention/function_source.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "ops/function/operations.h"
#include "ops/function/program.h"

namespace foveal::core {
namespace {

using portable::Opcode;
using portable::Scalar;

std::string_view name_of(Opcode op) {
  return std::ranges::find(operations(), op, &Operation::opcode)->name;
}

const char* name_of(Scalar type) {
  return type == Scalar::f32 ? "float" : type == Scalar::i32 ? "i32" : "i64";
}

std::string literal(std::int64_t value) {
  return join("static_cast<i64>(", static_cast<std::uint64_t>(value), "UL)");
}

std::string real_literal(float value) { return join("float_of(", portable::bits_of(value), "U)"); }

class Writer {
 public:
  Writer(const Program& program, std::int64_t first_array)
      : program_(program), first_array_(first_array), decides_(program.instructions.size()) {}

  /// The statements that return `root`. If there is a `term`, its value is in one of that name.
  std::string values(int root, std::optional<int> term = {}) {
    const std::vector<int> order = program_.needed_for({&root, 1}, [&](const Instruction& one) {
      return term && &one == &program_.instructions[*term];
    });
    for (auto index = order.rbegin(); index != order.rend(); ++index) {
      const Instruction& one = program_.instructions[*index];
      const bool rounds = (one.op >= Opcode::floor && one.op <= Opcode::round) ||
                          (one.op >= Opcode::floor_divide && one.op <= Opcode::fmod);
      if (!decides_[*index] && !rounds && one.type == Scalar::f32) continue;
      for (const int operand : one.used()) decides_[operand] = true;
    }
    std::string text;
    for (const int index : order) {
      const Instruction& one = program_.instructions[index];
      const std::string loose = one.type == Scalar::f32 && !decides_[index] ? loosely(one) : "";
      text += join("    const ", name_of(one.type), " x", index, " = ",
                   index == term   ? "term"
                   : loose.empty() ? exactly(one)
                                   : loose,
                   ";\n");
    }
    return text + join("    return x", root, ";\n");
  }

  /// The statements that return the bounds of the result. MaskBounds does the same on the host.
  [[nodiscard]] std::string bounds() const {
    std::string text;
    for (const int index : program_.needed_for_bounds()) {
      text +=
          join("    const Interval x", index, " = ", bounds(program_.instructions[index]), ";\n");
    }
    return text + join("    return x", program_.result, ";\n");
  }

 private:
  static std::string operand(const Instruction& one, int which) {
    return join("x", one.operands[which]);
  }
  static std::string operands(const Instruction& one) {
    std::string text;
    for (int i = 0; i < one.count; ++i) text += (i == 0 ? "" : ", ") + operand(one, i);
    return text;
  }
  [[nodiscard]] std::string array(const Instruction& one) const {
    return join("arrays[", first_array_ + one.array, "]");
  }
  [[nodiscard]] std::string dtype(const Instruction& one) const {
    return join("static_cast<Scalar>(", static_cast<int>(program_.array_types[one.array]), ")");
  }
  [[nodiscard]] std::string extent(const Instruction& one) const {
    return join(array(one), ".sizes[", one.immediate, "]");
  }

  [[nodiscard]] std::string exactly(const Instruction& one) const {
    if (one.op == Opcode::score) return "score";
    if (one.op <= Opcode::key) return join("at.", name_of(one.op));
    switch (one.op) {
      case Opcode::constant:
        if (one.type == Scalar::f32) return join("float_of(", one.immediate, "U)");
        return join("static_cast<", name_of(one.type), ">(", literal(one.immediate), ")");
      case Opcode::extent:
        return extent(one);
      case Opcode::load: {
        std::string offset = "0";
        for (int axis = 0; axis < one.count; ++axis) {
          offset += join(" + offset_along(", array(one), ", ", axis, ", ", operand(one, axis), ")");
        }
        return join("captured_element<", dtype(one), ">(", array(one), ".data, ", offset, ")");
      }
      case Opcode::convert:
        return join("converted<", name_of(one.type), ">(", operands(one), ")");
      case Opcode::where:
        return join(operand(one, 0), " != 0 ? ", operand(one, 1), " : ", operand(one, 2));
      default:
        return join("operate<Opcode::", name_of(one.op), ">(", operands(one), ")");
    }
  }

  /// A real that decides no comparison and no integer may be rounded as the kernel's own scores
  /// are. Empty if that gains nothing.
  [[nodiscard]] std::string loosely(const Instruction& one) const {
    const std::string a = operand(one, 0);
    if (one.op == Opcode::multiply) return join(a, " * ", operand(one, 1));
    if (one.op == Opcode::divide) {
      const Instruction& divisor = program_.instructions[one.operands[1]];
      const float inverse = 1 / portable::float_of(static_cast<portable::u32>(divisor.immediate));
      if (divisor.op == Opcode::constant && std::isnormal(inverse)) {
        return join(a, " * ", real_literal(inverse));
      }
      return join(a, " * Math::reciprocal(", operand(one, 1), ")");
    }
    if (one.op == Opcode::tanh) return join("Math::tanh(", a, ")");
    if (one.op == Opcode::exp2) return join("Math::exp2(", a, ")");
    if (one.op == Opcode::exp) return join("Math::exp2(", a, " * kLog2E)");
    if (one.op == Opcode::log2) return join("Math::log2(", a, ")");
    if (one.op == Opcode::log) return join("Math::log2(", a, ") * kLn2");
    return "";
  }

  [[nodiscard]] std::string bounds(const Instruction& one) const {
    std::string range =
        join("Interval{", literal(one.range.low), ", ", literal(one.range.high), "}");
    if (one.op <= Opcode::key) return std::string(name_of(one.op));
    if (one.op == Opcode::constant || program_.reads_reals(one)) return range;
    switch (one.op) {
      case Opcode::extent:
        return join("{", extent(one), ", ", extent(one), "}");
      case Opcode::load: {
        std::string indices;
        for (int axis = 0; axis < portable::kMostCapturedAxes; ++axis) {
          indices += axis < one.count ? operand(one, axis) + ", " : "{0, 0}, ";
        }
        return join("bounds_of_load<", dtype(one), ", Readers>(", array(one), ", {", indices, "}, ",
                    range, ")");
      }
      case Opcode::convert:
        return operands(one);
      case Opcode::where:
        return join("bounds_of_where(", operands(one), ")");
      default:
        return join("bounds_of<Opcode::", name_of(one.op), ">(", operands(one), ")");
    }
  }

  const Program& program_;
  std::int64_t first_array_;
  std::vector<bool> decides_;
};

/// Roughly how much code an instruction adds for each score. What is constant along a row is
/// computed once, unless it has branches, which the compiler does not merge.
int code_size(const Program& program, const Instruction& one) {
  constexpr int kBranches = 25;
  constexpr int kLoops = 100;
  const bool divides = one.op >= Opcode::floor_divide && one.op <= Opcode::fmod;
  if (one.type == Scalar::f32 &&
      (divides || one.op == Opcode::power || one.op == Opcode::sin || one.op == Opcode::cos)) {
    return kLoops;
  }
  const bool divides_slowly =
      divides &&
      (one.type == Scalar::i64 || program.instructions[one.operands[1]].op != Opcode::constant);
  constexpr std::array kWithBranches{Opcode::power, Opcode::sqrt, Opcode::expm1,
                                     Opcode::log1p, Opcode::atan, Opcode::erf};
  if (divides_slowly || std::ranges::count(kWithBranches, one.op) > 0) return kBranches;
  if (!one.depends_on(Opcode::key) && !one.depends_on(Opcode::score)) return 0;
  return divides || one.op == Opcode::load || one.op >= Opcode::divide ? 4 : 1;
}

}  // namespace

const char* refusal_to_unroll(const portable::Functions& functions) {
  constexpr int kMostCode = 96;
  int size = 0;
  for (const Program* program : {functions.score_mod.program, functions.mask_mod.program}) {
    if (program == nullptr) continue;
    for (const int index :
         program->needed_for({&program->result, 1}, [](const Instruction&) { return false; })) {
      size += code_size(*program, program->instructions[index]);
    }
  }
  return size > kMostCode ? "takes only a score_mod and mask_mod that are short" : nullptr;
}

std::optional<int> diagonal_term(const portable::Functions& functions) {
  const Program* program = functions.score_mod.program;
  if (program == nullptr) return {};
  const auto is_term = [](const Instruction& one) {
    return one.type == Scalar::f32 && one.drift == 0 && one.depends_on(Opcode::key);
  };
  const auto cost = [&](int index) {
    return program->needed_for({&index, 1}, [](const Instruction&) { return false; }).size();
  };
  std::optional<int> dearest;
  for (const int index : program->needed_for({&program->real_result, 1}, is_term)) {
    if (is_term(program->instructions[index]) && (!dearest || cost(index) > cost(*dearest))) {
      dearest = index;
    }
  }
  return dearest;
}

std::string function_source(const portable::Functions& functions) {
  if (!functions) return "";
  std::string text =
      "#include \"ops/attention/function_calls.h\"\n"
      "namespace foveal::portable {\n"
      "struct CallersFunctions {\n";
  if (const Program* program = functions.score_mod.program) {
    for (const auto& [name, root] :
         {std::pair("score_mod", program->real_result), std::pair("score_slope", program->slope)}) {
      text += join("  template <class Math>\n  FOVEAL_INLINE static float ", name,
                   "(const Captured* arrays, float score, const ScorePlace& at) {\n",
                   Writer(*program, 0).values(root), "  }\n");
    }
    if (const std::optional<int> term = diagonal_term(functions)) {
      Writer writer(*program, 0);  // It remembers whether the term decides anything.
      text += join(
          "  template <class Math>\n  FOVEAL_INLINE static float score_mod_given(\n"
          "      const Captured* arrays, float score, const ScorePlace& at, float term) {\n",
          writer.values(program->real_result, term), "  }\n");
      text += join(
          "  template <class Math>\n"
          "  FOVEAL_INLINE static float diagonal_term(const Captured* arrays, const ScorePlace& "
          "at) {\n",
          writer.values(*term), "  }\n");
    }
  }
  if (const Program* program = functions.mask_mod.program) {
    Writer writer(*program, functions.first_mask_array);
    text += join(
        "  FOVEAL_INLINE static i32 mask_mod(const Captured* arrays, const ScorePlace& at) {\n",
        writer.values(program->result),
        "  }\n"
        "  template <class Readers>\n"
        "  FOVEAL_INLINE static Interval mask_bounds(const Captured* arrays, Interval batch,\n"
        "      Interval head, Interval query, Interval key) {\n",
        writer.bounds(), "  }\n");
  }
  return text + "};\n}\n";
}

std::optional<portable::FunctionScan> function_scan_of(const portable::AttentionProblem& p) {
  constexpr double kSmallBytes = 64 << 20;
  constexpr double kMostBytesForARow = 256;
  // Which steps are skipped would depend on the batch's longest sequence, and changes a row's bits.
  if (!p.functions.mask_mod || p.mask || p.batch_invariant != 0) return {};
  const Program& program = *p.functions.mask_mod.program;
  const Instruction& result = program.instructions[program.result];
  const portable::FunctionScan scan{
      .problem = p,
      .batches = result.depends_on(Opcode::batch) || p.kv_starts ? p.batch : 1,
      .heads = result.depends_on(Opcode::head) ? p.heads : 1};
  const double rows = 1.0 * p.heads * p.q_extent * (p.cu_seqlens_q ? 1 : p.batch);
  const double bytes =
      1.0 * scan.batches * scan.heads * scan.rows() * static_cast<double>(scan.row_bytes());
  if (bytes > std::max(kSmallBytes, kMostBytesForARow * rows)) return {};
  return scan;
}

}  // namespace foveal::core
