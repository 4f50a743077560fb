#include "ops/function/band.h"

#include <algorithm>

namespace foveal::core {
namespace {

using portable::Opcode;

/// So many times the query, plus so many times the key, plus a constant.
struct Linear {
  std::int64_t query = 0;
  std::int64_t key = 0;
  std::int64_t constant = 0;

  [[nodiscard]] Linear plus(std::int64_t times, const Linear& other) const {
    return {query + times * other.query, key + times * other.key,
            constant + times * other.constant};
  }
};

/// Of each instruction that has one. Its range shows that nothing has wrapped round.
std::vector<std::optional<Linear>> linear_forms(const Program& program) {
  std::vector<std::optional<Linear>> forms;
  for (const Instruction& one : program.instructions) {
    std::optional<Linear>& form = forms.emplace_back();
    if (one.type == portable::Scalar::f32 || !one.range.fits(48)) continue;
    if (one.op == Opcode::query) form = {.query = 1};
    if (one.op == Opcode::key) form = {.key = 1};
    if (one.op == Opcode::constant) form = {.constant = one.immediate};
    if (one.count == 0) continue;
    const std::optional<Linear> a = forms[one.used().front()];
    const std::optional<Linear> b = forms[one.used().back()];
    if (!a || !b) continue;
    if (one.op == Opcode::convert) form = a;
    if (one.op == Opcode::negative) form = Linear{}.plus(-1, *a);
    if (one.op == Opcode::add) form = a->plus(1, *b);
    if (one.op == Opcode::subtract) form = a->plus(-1, *b);
  }
  return forms;
}

/// Narrows the band to where `form` is at most 0. False if no band says that.
bool narrow(Band& band, const Linear& form) {
  if (form.query != -form.key || std::abs(form.key) != 1 || form.constant > 0) return false;
  std::optional<std::int64_t>& side = form.key > 0 ? band.right : band.left;
  side = std::min(side.value_or(-form.constant), -form.constant);
  return true;
}

}  // namespace

BandAndRest find_band(const Program& program) {
  const auto is_condition = [&](const Instruction& one) {
    return one.op != Opcode::bitwise_and || std::ranges::any_of(one.used(), [&](int operand) {
             const portable::Interval range = program.instructions[operand].range;
             return range.low < 0 || range.high > 1;
           });
  };
  const std::vector<std::optional<Linear>> forms = linear_forms(program);
  const auto joins_band = [&](const Instruction& one, Band& band) {
    if (one.op != Opcode::less && one.op != Opcode::less_equal) return false;
    const Instruction& left = program.instructions[one.operands[0]];
    const bool either_way = left.op == Opcode::abs;
    const std::optional<Linear> low = forms[either_way ? left.operands[0] : one.operands[0]];
    const std::optional<Linear> high = forms[one.operands[1]];
    if (!low || !high) return false;
    const Linear slack = Linear{.constant = one.op == Opcode::less ? 1 : 0}.plus(-1, *high);
    return narrow(band, slack.plus(1, *low)) && (!either_way || narrow(band, slack.plus(-1, *low)));
  };

  BandAndRest found;
  for (const int index : program.needed_for({&program.result, 1}, is_condition)) {
    const Instruction& one = program.instructions[index];
    if (is_condition(one) && !joins_band(one, found.band)) found.rest.push_back(index);
  }
  return found;
}

}  // namespace foveal::core
