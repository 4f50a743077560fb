// Exporters hide keys with a finite number, such as -65504, which a prepared mask must add. But a
// key whose entry lies far enough below the largest of its row has a weight of exactly 0. So such
// entries count as hidden here, and the output says by what margin. Each layer then checks that its
// own scores cannot bridge that margin.
#include "mask_blocks.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "foveal/mask.h"

namespace foveal::openvino {
namespace {

constexpr std::int64_t kBlock = 64;
constexpr float kInfinity = std::numeric_limits<float>::infinity();
/// Below the mildest number that exporters use, 10,000.
constexpr float kLeastMargin = 8192;
/// exp(-104) is 0 in float32.
constexpr double kVanishingGap = 104;

/// The mask is `matrices` of `rows` by `columns`. The output is the margin, and then the blocks.
struct BlockGrid {
  explicit BlockGrid(Shape shape) {
    shape.insert(shape.begin(), 2, 1);
    rows = shape.end()[-2];
    columns = shape.back();
    shape.resize(shape.size() - 2);
    // For a few queries, a check of the scores costs more than skipping saves.
    matrices = rows < kBlock ? 0 : elements_of(shape);
  }

  [[nodiscard]] std::int64_t down() const { return (rows + kBlock - 1) / kBlock; }
  [[nodiscard]] std::int64_t across() const { return (columns + kBlock - 1) / kBlock; }
  [[nodiscard]] std::int64_t bytes() const { return sizeof(float) + matrices * down() * across(); }

  std::int64_t matrices, rows, columns;
};

/// Writes the row with -inf for its far entries, and returns their margin.
float harden(const float* row, std::int64_t columns, float* hardened) {
  float largest = -kInfinity;
  for (std::int64_t key = 0; key < columns; ++key) largest = std::max(largest, row[key]);
  float nearest = -kInfinity;
  for (std::int64_t key = 0; key < columns; ++key) {
    const bool far = largest - row[key] >= kLeastMargin;
    hardened[key] = far ? -kInfinity : row[key];
    if (far) nearest = std::max(nearest, row[key]);
  }
  return nearest == -kInfinity ? kInfinity : largest - nearest;
}

/// Of float32 vectors along the last of four axes. Infinite if one holds NaN.
double largest_norm(const TensorView& array) {
  float largest = 0;
  for (std::int64_t matrix = 0; matrix < array.shape[0] * array.shape[1]; ++matrix) {
    const float* row = static_cast<const float*>(array.data) +
                       matrix / array.shape[1] * array.strides[0] +
                       matrix % array.shape[1] * array.strides[1];
    for (std::int64_t index = 0; index < array.shape[2]; ++index, row += array.strides[2]) {
      float squares = 0;
      for (std::int64_t channel = 0; channel < array.shape[3]; ++channel) {
        squares += row[channel * array.strides[3]] * row[channel * array.strides[3]];
      }
      largest = std::isnan(squares) ? kInfinity : std::max(largest, squares);
    }
  }
  return std::sqrt(largest);
}

bool scores_stay_within(float margin, const AttentionArgs& call, double scale) {
  if (margin == kInfinity) return true;
  if (call.q.dtype != DType::f32) return false;
  return 2 * std::abs(scale) * largest_norm(call.q) * largest_norm(call.k) + kVanishingGap < margin;
}

class MaskBlocks final : public Operator {
 public:
  [[nodiscard]] Ports outputs(const Ports& inputs) const override {
    if (inputs.size() != 1) refuse("FovealMaskBlocks takes one input");
    const Shape& shape = inputs.front().shape;
    const bool known = std::ranges::count(shape, kUnknown) == 0;
    return {{DType::i8, {known ? BlockGrid(shape).bytes() : kUnknown}}};
  }

  void run(const Ports& inputs, const Ports& outputs, const Context& context) const override {
    const Port& mask = inputs.front();
    const BlockGrid grid(mask.shape);
    auto* blocks = static_cast<std::byte*>(outputs.front().data) + sizeof(float);
    const std::int64_t strips = grid.columns > 0 ? grid.matrices * grid.down() : 0;
    const int tasks = std::min<std::int64_t>(strips, context.thread_pool->threads());
    std::vector<float> margins(tasks + 1, kInfinity);
    context.thread_pool->run(tasks, [&](int task) {
      std::vector<float> hardened(mask.dtype == DType::f32 ? kBlock * grid.columns : 0);
      for (std::int64_t index = task; index < strips; index += tasks) {
        const std::int64_t row = index % grid.down() * kBlock;
        const std::int64_t first = (index / grid.down() * grid.rows + row) * grid.columns;
        TensorView strip(static_cast<const std::byte*>(mask.data) + first * size_of(mask.dtype),
                         mask.dtype, {std::min(kBlock, grid.rows - row), grid.columns});
        if (mask.dtype == DType::f32) {
          for (std::int64_t at = 0; at < strip.elements(); at += grid.columns) {
            const float* given = static_cast<const float*>(strip.data) + at;
            margins[task] = std::min(margins[task], harden(given, grid.columns, &hardened[at]));
          }
          strip.data = hardened.data();
        }
        prepare_mask(strip, {blocks + index * grid.across(), DType::i8, {1, grid.across()}},
                     context);
      }
    });
    const float margin = std::ranges::min(margins);
    std::memcpy(outputs.front().data, &margin, sizeof margin);
  }
};

}  // namespace

TensorView blocks_for(const AttentionArgs& call, double scale, const Port& mask,
                      const Port& prepared) {
  const BlockGrid grid(mask.shape);
  if (prepared.dtype != DType::i8 || prepared.shape != Shape{grid.bytes()}) {
    refuse("the input blocks must be FovealMaskBlocks of the input mask");
  }
  const TensorView& view = call.mask;
  const std::int64_t matrix = grid.rows * grid.columns;
  const auto first = static_cast<std::int64_t>(
      (reinterpret_cast<std::uintptr_t>(view.data) - reinterpret_cast<std::uintptr_t>(mask.data)) /
      size_of(mask.dtype));
  const bool has_whole_matrices = first >= 0 && first < grid.matrices * matrix &&
                                  first % matrix == 0 && view.strides[0] % matrix == 0 &&
                                  view.strides[1] % matrix == 0 && view.shape[2] == grid.rows &&
                                  view.strides[2] == grid.columns &&
                                  view.shape[3] == grid.columns && view.strides[3] == 1;
  float margin = 0;
  std::memcpy(&margin, prepared.data, sizeof margin);
  if (!has_whole_matrices || !scores_stay_within(margin, call, scale)) return {};

  const std::int64_t each = grid.down() * grid.across();
  TensorView blocks = mask_blocks_result(view);
  blocks.data = static_cast<std::byte*>(prepared.data) + sizeof margin + first / matrix * each;
  for (const int axis : {0, 1}) blocks.strides[axis] = view.strides[axis] / matrix * each;
  return blocks;
}

std::shared_ptr<const Operator> make_mask_blocks(const Attributes& attributes) {
  check_version(attributes);
  return std::make_shared<MaskBlocks>();
}

}  // namespace foveal::openvino
