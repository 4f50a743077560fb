#include "kernels/attention/cpu/evaluator.h"

#include <algorithm>

#include "runtime/cpu/device.h"

namespace foveal::cpu {
namespace {

using core::Instruction;
using portable::Opcode;

/// The place of the batch, head, query or key among those four.
i32 place_of(Opcode input) { return static_cast<i32>(input) - static_cast<i32>(Opcode::batch); }

Strip strip_of(i32* data, i64 stride = 0) {
  return {reinterpret_cast<char*>(data), stride * i64{sizeof(i32)}};
}

}  // namespace

Evaluator::Evaluator(Arena& arena, const core::Program& program, const portable::Captured* arrays,
                     std::span<const int> roots, const TileRows& rows, Lanes lanes, i32 most_keys)
    : program_(program),
      arrays_(arrays),
      rows_(rows),
      kernels_(kernels()),
      lanes_(lanes),
      width_(kernels_.lanes),
      pairs_(
          arena, program, arrays, roots,
          [&](const Instruction& one) { return varies(one) != Varies::by_pair; },
          vectors(most_keys)),
      spread_(program.instructions.size()),
      row_inputs_(arena.take<i32>(3 * width_)) {
  lay_out(arena, by_key_, Varies::by_key, most_keys);
  lay_out(arena, by_diagonal_, Varies::by_diagonal, rows.capacity() + most_keys * rows.pack());
  if (lanes != Lanes::rows) return;
  for (const int root : by_key_.roots)
    spread_[root] = arena.take<char>(i64{8} * width_ * most_keys);
}

Evaluator::Varies Evaluator::varies(const Instruction& one) const {
  if (!one.depends_on(Opcode::key) || one.depends_on(Opcode::score)) return Varies::by_pair;
  if (!one.depends_on(Opcode::head) && !one.depends_on(Opcode::query)) return Varies::by_key;
  // Along the keys, a diagonal's values lie side by side only if a tile has one head.
  const bool side_by_side = lanes_ == Lanes::rows || rows_.pack() == 1;
  return one.drift == 0 && side_by_side ? Varies::by_diagonal : Varies::by_pair;
}

void Evaluator::lay_out(Arena& arena, Hoisted& hoisted, Varies kind, i32 most_elements) {
  for (const int index : pairs_.given()) {
    if (varies(program_.instructions[index]) == kind) hoisted.roots.push_back(index);
  }
  if (hoisted.roots.empty()) return;
  // A strip may start at any element, and reads whole vectors.
  const i32 vectors = portable::ceil_div(most_elements, width_) + 1;
  hoisted.sweep.emplace(
      arena, program_, arrays_, hoisted.roots, [](const Instruction&) { return false; }, vectors);
  for (i32*& input : hoisted.inputs) input = arena.take<i32>(i64{vectors} * width_);
}

void Evaluator::run_hoisted(Hoisted& hoisted, i32 elements) {
  Sweep& sweep = *hoisted.sweep;
  for (const int index : sweep.given()) {
    const i32 place = place_of(program_.instructions[index].op);
    sweep[index] = place == 0 ? strip_of(row_inputs_) : strip_of(hoisted.inputs[place - 1], width_);
  }
  sweep.run(elements / width_);
}

void Evaluator::hoist(Range step) {
  step_ = step;
  const portable::Sequence& sequence = rows_.sequence();
  std::fill_n(row_inputs_, width_, sequence.batch);
  const i32 first_key = step.begin - sequence.keys.begin;
  const auto padded = [&](i32 elements) { return portable::round_up(elements, width_) + width_; };
  if (by_key_.sweep) {
    const i32 elements = padded(step.size());
    for (i32 i = 0; i < elements; ++i) by_key_.inputs[2][i] = first_key + i;
    run_hoisted(by_key_, elements);
    for (const int root : by_key_.roots) {
      if (lanes_ != Lanes::rows) break;
      kernels_.strips.spread(spread_[root], (*by_key_.sweep)[root].data,
                             portable::bytes_of(program_.instructions[root].type), step.size());
    }
  }
  if (!by_diagonal_.sweep) return;
  // Elements follow a vector's lanes. Any query and key at the right distance stand for all.
  const i32 pack = rows_.pack();
  const i32 elements = padded(rows_.count() + (step.size() - 1) * pack);
  const i32 direction = lanes_ == Lanes::rows ? 1 : -1;
  i32 ahead = lanes_ == Lanes::rows ? rows_.query(0) - (first_key + step.size() - 1)
                                    : rows_.query(rows_.count() - 1) - first_key;
  const auto [heads, queries, keys] = by_diagonal_.inputs;
  const i32 first_head = rows_.head(0);
  for (i32 i = 0, member = 0; i < elements; ++i) {
    heads[i] = first_head + member;
    queries[i] = std::max(ahead, 0);
    keys[i] = std::max(-ahead, 0);
    if (++member < pack) continue;
    member = 0;
    ahead += direction;
  }
  run_hoisted(by_diagonal_, elements);
}

Strip Evaluator::hoisted_strip(int index, i32 row, i32 key) {
  const Instruction& one = program_.instructions[index];
  const i64 bytes = portable::bytes_of(one.type);
  const i64 column = key - step_.begin;
  if (varies(one) == Varies::by_key) {
    if (lanes_ == Lanes::rows) return {spread_[index] + column * bytes * width_, bytes * width_};
    return {(*by_key_.sweep)[index].data + column * bytes, bytes * width_};
  }
  char* values = (*by_diagonal_.sweep)[index].data;
  if (lanes_ == Lanes::keys) {
    return {values + (rows_.count() - 1 - row + column) * bytes, bytes * width_};
  }
  const i64 pack = rows_.pack();
  return {values + (row + (step_.size() - 1 - column) * pack) * bytes, -pack * bytes};
}

void Evaluator::run(i32 row, Range step, Range keys, Strip scores) {
  if (step.begin != step_.begin || step.end != step_.end) hoist(step);
  for (i32 lane = 0; lane < width_; ++lane) {
    const i32 own = lanes_ == Lanes::rows ? std::min(row + lane, rows_.count() - 1) : row;
    row_inputs_[width_ + lane] = rows_.head(own);
    row_inputs_[2 * width_ + lane] = rows_.query(own);
  }
  for (const int index : pairs_.given()) {
    const Instruction& one = program_.instructions[index];
    if (one.op == Opcode::score) {
      pairs_[index] = scores;
    } else if (one.depends_on(Opcode::key)) {
      pairs_[index] = hoisted_strip(index, row, keys.begin);
    } else {
      pairs_[index] = strip_of(row_inputs_ + place_of(one.op) * width_);
    }
  }
  pairs_.run(vectors(keys.size()));
}

}  // namespace foveal::cpu
