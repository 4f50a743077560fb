#include "kernels/attention/cpu/tile_functions.h"

#include <algorithm>

#include "runtime/cpu/device.h"

namespace foveal::cpu {

TileFunctions::TileFunctions(Arena& arena, const AttentionProblem& problem, const TileRows& rows,
                             Block most, bool with_slopes)
    : functions_(problem.functions),
      rows_(rows),
      kernels_(kernels()),
      most_(most),
      admitted_pitch_(pitch_for(i64{most.keys} * strip_rows())),
      admitted_(arena.take<i32>(
          functions_.mask_mod ? portable::ceil_div(most.rows, strip_rows()) * admitted_pitch_ : 0)),
      all_admitted_(arena.take<i32>(functions_ ? kBlock : 0)) {
  if (const core::Program* program = functions_.score_mod.program) {
    const int roots[] = {program->real_result, program->slope};
    score_mod_.emplace(arena, *program, functions_.arrays,
                       std::span(roots).first(with_slopes ? 2 : 1), rows, most.lanes, most.keys);
  }
  if (const core::Program* program = functions_.mask_mod.program) {
    const portable::Captured* arrays = functions_.arrays + functions_.first_mask_array;
    mask_mod_.emplace(arena, *program, arrays, std::span(&program->result, 1), rows, most.lanes,
                      most.keys);
    bounds_.emplace(*program, arrays);
  }
}

void TileFunctions::forget() {
  if (!functions_) return;
  std::fill_n(all_admitted_, kBlock, 1);
  step_ = {};
  if (score_mod_) score_mod_->forget();
  if (mask_mod_) mask_mod_->forget();
}

portable::Interval TileFunctions::bounds(Range rows, Range keys) {
  const portable::Sequence& sequence = rows_.sequence();
  return bounds_->over(sequence.batch, {rows_.head(0), rows_.head(0) + rows_.pack()},
                       {rows_.query(rows.begin), rows_.query(rows.end - 1) + 1},
                       {keys.begin - sequence.keys.begin, keys.end - sequence.keys.begin});
}

i32 TileFunctions::first_live(Range steps) {
  // It strides over ever longer runs of steps, so that a window costs the logarithm of the length.
  for (i32 run = 1;;) {
    steps.begin = rows_.first_live(steps);
    if (!mask_mod_ || steps.size() == 0) return steps.begin;
    run = std::min(run, steps.size());
    const Range keys{rows_.keys_of_step(steps.begin).begin,
                     rows_.keys_of_step(steps.begin + run - 1).end};
    const portable::Interval verdict = bounds({0, rows_.count()}, keys);
    if (verdict.high == 0) {
      steps.begin += run;
      run *= 2;
    } else if (run > 1) {
      run = 1;
    } else if (verdict.low == 1 || admits_any(keys)) {
      return steps.begin;
    } else {
      ++steps.begin;
    }
  }
}

bool TileFunctions::admits_any(Range step) {
  for (i32 row = 0; row < rows_.count(); row += most_.rows) {
    if (admit({row, std::min(row + most_.rows, rows_.count())}, step, step).size() > 0) return true;
  }
  return false;
}

Strip TileFunctions::admitted_of(i32 row, i32 key) const {
  if (!hides_some_) return {reinterpret_cast<char*>(all_admitted_), 0};
  i32* first = admitted_ + (row - first_row_) / strip_rows() * admitted_pitch_ +
               i64{key - first_key_} * strip_rows();
  return {reinterpret_cast<char*>(first), kernels_.lanes * i64{sizeof(i32)}};
}

Range TileFunctions::admit(Range rows, Range step, Range keys) {
  if (mask_mod_ && (step.begin != step_.begin || step.end != step_.end)) {
    step_is_full_ = bounds({0, rows_.count()}, step).low == 1;
  }
  first_row_ = rows.begin;
  step_ = step;
  first_key_ = keys.begin;
  hides_some_ = false;
  if (!mask_mod_ || step_is_full_) return keys;
  const portable::Interval verdict = bounds(rows, keys);
  if (verdict.is_point()) return verdict.low == 1 ? keys : Range{};

  hides_some_ = true;
  const i32 vectors = mask_mod_->vectors(keys.size());
  Range found{vectors, 0};
  for (i32 row = rows.begin; row < rows.end; row += strip_rows()) {
    mask_mod_->run(row, step, keys);
    const Range own = kernels_.strips.keep_admitted(
        admitted_of(row, keys.begin), mask_mod_->result(functions_.mask_mod.program->result),
        vectors);
    if (own.size() > 0) found = {std::min(found.begin, own.begin), std::max(found.end, own.end)};
  }
  if (found.size() == 0) return {};
  const i32 keys_each = kernels_.lanes / strip_rows();
  return {keys.begin + found.begin * keys_each,
          std::min(keys.begin + found.end * keys_each, keys.end)};
}

void TileFunctions::apply(float* scores, i64 pitch, Range rows, Range keys, float* slopes) {
  if (!score_mod_ && !hides_some_) return;
  const bool across_rows = most_.lanes == Lanes::rows;
  const i32 vectors = across_rows ? keys.size() : portable::ceil_div(keys.size(), kernels_.lanes);
  for (i32 row = rows.begin; row < rows.end; row += strip_rows()) {
    const auto strip_in = [&](float* block) {
      return Strip{reinterpret_cast<char*>(block + (row - rows.begin) * (across_rows ? 1 : pitch)),
                   (across_rows ? pitch : kernels_.lanes) * i64{sizeof(float)}};
    };
    const Strip own = strip_in(scores);
    const Strip admitted = admitted_of(row, keys.begin);
    Strip modified = own;
    if (score_mod_) {
      const core::Program& program = *functions_.score_mod.program;
      score_mod_->run(row, step_, keys, own);
      modified = score_mod_->result(program.real_result);
      if (slopes != nullptr) {
        kernels_.strips.put_admitted(strip_in(slopes), score_mod_->result(program.slope), 0, own,
                                     admitted, vectors);
      }
    }
    kernels_.strips.put_admitted(own, modified, -portable::infinity(), own, admitted, vectors);
  }
}

}  // namespace foveal::cpu
