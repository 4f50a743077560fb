// Arrays in host memory that live as long as a test, each in an allocation of exactly its size.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <random>
#include <vector>

#include "foveal/tensor.h"

namespace foveal::testing {

class HostArrays {
 public:
  using Sizes = std::vector<std::int64_t>;

  explicit HostArrays(unsigned seed = 0) : random(seed) {}

  template <class T>
  TensorView of(DType dtype, const Sizes& shape, std::vector<T> values) {
    values.shrink_to_fit();
    const auto kept = std::make_shared<std::vector<T>>(std::move(values));
    kept_.push_back(kept);
    return TensorView::row_major(kept->data(), dtype, shape);
  }

  TensorView normal(const Sizes& shape) {
    std::vector<float> values(TensorView::row_major(nullptr, DType::f32, shape).elements());
    std::normal_distribution<float> draw;
    std::ranges::generate(values, [&] { return draw(random); });
    return of(DType::f32, shape, std::move(values));
  }

  TensorView indices(const std::vector<std::int32_t>& values) {
    return of(DType::i32, {std::ssize(values)}, values);
  }

  /// From `low` to `high`, both included.
  int between(int low, int high) { return std::uniform_int_distribution(low, high)(random); }

  std::mt19937 random;

 private:
  std::vector<std::shared_ptr<void>> kept_;
};

}  // namespace foveal::testing
