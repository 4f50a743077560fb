#include "ops/function/operations.h"

#include <algorithm>

namespace foveal::core {
namespace {

using portable::Opcode;
using Results = std::array<DType, 3>;

constexpr Results kBoolean{DType::boolean, DType::boolean, DType::boolean};
constexpr Results kInteger{DType::i64, DType::i64, DType::i64};
constexpr Results kReal{DType::f32, DType::f32, DType::f32};
constexpr Results kWidest{DType::boolean, DType::i64, DType::f32};
constexpr Results kNumber{DType::i64, DType::i64, DType::f32};
constexpr Results kBits{DType::boolean, DType::i64, DType::none};
constexpr Results kShifted{DType::i64, DType::i64, DType::none};

constexpr Operation kOperations[] = {
    {"score", Opcode::score, 0, kReal},
    {"batch", Opcode::batch, 0, kInteger},
    {"head", Opcode::head, 0, kInteger},
    {"query", Opcode::query, 0, kInteger},
    {"key", Opcode::key, 0, kInteger},
    {"boolean", Opcode::constant, 0, kBoolean},
    {"integer", Opcode::constant, 0, kInteger},
    {"real", Opcode::constant, 0, kReal},
    {"load", Opcode::load, 0, kWidest},
    {"to_boolean", Opcode::convert, 1, kBoolean},
    {"to_integer", Opcode::convert, 1, kInteger},
    {"to_real", Opcode::convert, 1, kReal},
    {"less", Opcode::less, 2, kBoolean},
    {"less_equal", Opcode::less_equal, 2, kBoolean},
    {"equal", Opcode::equal, 2, kBoolean},
    {"not_equal", Opcode::not_equal, 2, kBoolean},
    {"greater", Opcode::less, 2, kBoolean, Form::swapped},
    {"greater_equal", Opcode::less_equal, 2, kBoolean, Form::swapped},
    {"where", Opcode::where, 3, kWidest},
    {"add", Opcode::add, 2, kWidest},
    {"multiply", Opcode::multiply, 2, kWidest},
    {"minimum", Opcode::minimum, 2, kWidest},
    {"maximum", Opcode::maximum, 2, kWidest},
    {"subtract", Opcode::subtract, 2, kNumber},
    {"floor_divide", Opcode::floor_divide, 2, kNumber},
    {"remainder", Opcode::remainder, 2, kNumber},
    {"trunc_divide", Opcode::trunc_divide, 2, kNumber},
    {"fmod", Opcode::fmod, 2, kNumber},
    {"power", Opcode::power, 2, kNumber},
    {"bitwise_and", Opcode::bitwise_and, 2, kBits},
    {"bitwise_or", Opcode::bitwise_or, 2, kBits},
    {"bitwise_xor", Opcode::bitwise_xor, 2, kBits},
    {"bitwise_not", Opcode::bitwise_xor, 1, kBits, Form::inverted},
    {"left_shift", Opcode::left_shift, 2, kShifted},
    {"right_shift", Opcode::right_shift, 2, kShifted},
    {"negative", Opcode::negative, 1, kNumber},
    {"abs", Opcode::abs, 1, kNumber},
    {"floor", Opcode::floor, 1, kNumber},
    {"ceil", Opcode::ceil, 1, kNumber},
    {"trunc", Opcode::trunc, 1, kNumber},
    {"round", Opcode::round, 1, kNumber},
    {"divide", Opcode::divide, 2, kReal},
    {"sqrt", Opcode::sqrt, 1, kReal},
    {"exp", Opcode::exp, 1, kReal},
    {"exp2", Opcode::exp2, 1, kReal},
    {"expm1", Opcode::expm1, 1, kReal},
    {"log", Opcode::log, 1, kReal},
    {"log2", Opcode::log2, 1, kReal},
    {"log1p", Opcode::log1p, 1, kReal},
    {"tanh", Opcode::tanh, 1, kReal},
    {"sin", Opcode::sin, 1, kReal},
    {"cos", Opcode::cos, 1, kReal},
    {"atan", Opcode::atan, 1, kReal},
    {"erf", Opcode::erf, 1, kReal},
};

}  // namespace

std::span<const Operation> operations() { return kOperations; }

const Operation* operation_named(std::string_view name) {
  const auto* found = std::ranges::find(kOperations, name, &Operation::name);
  return found == std::end(kOperations) ? nullptr : found;
}

}  // namespace foveal::core
