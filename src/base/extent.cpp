#include <algorithm>
#include <iterator>
#include <utility>

#include "base/text.h"
#include "foveal/internal/index_map.h"

namespace foveal::internal {
namespace {

std::int64_t checked_product(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) {
    throw InvalidArgument(core::join("index map: ", a, " x ", b, " overflows 64 bits"));
  }
  return product;
}

}  // namespace

Extent::Extent(std::int64_t coefficient, std::vector<std::int32_t> symbols)
    : coefficient_(coefficient), symbols_(std::move(symbols)) {
  if (coefficient_ == 0) symbols_.clear();
  std::sort(symbols_.begin(), symbols_.end());
  if (coefficient_ < 0 || (!symbols_.empty() && symbols_.front() < 0)) {
    throw InvalidArgument("index map: a size or a symbol's number is negative");
  }
}

Extent Extent::operator*(const Extent& other) const {
  std::vector<std::int32_t> symbols = symbols_;
  symbols.insert(symbols.end(), other.symbols_.begin(), other.symbols_.end());
  return {checked_product(coefficient_, other.coefficient_), std::move(symbols)};
}

std::optional<Extent> Extent::over(const Extent& divisor) const {
  if (divisor.coefficient_ == 0 || coefficient_ % divisor.coefficient_ != 0) return std::nullopt;
  std::vector<std::int32_t> left;
  std::set_difference(symbols_.begin(), symbols_.end(), divisor.symbols_.begin(),
                      divisor.symbols_.end(), std::back_inserter(left));
  if (left.size() + divisor.symbols_.size() != symbols_.size()) return std::nullopt;
  return Extent(coefficient_ / divisor.coefficient_, std::move(left));
}

std::int64_t Extent::evaluate(std::span<const std::int64_t> sizes) const {
  std::int64_t value = coefficient_;
  for (const std::int32_t symbol : symbols_) {
    if (std::cmp_greater_equal(symbol, sizes.size()) || sizes[symbol] < 0) {
      throw InvalidArgument(core::join("index map: s", symbol, " is missing or negative among the ",
                                       sizes.size(), " sizes given"));
    }
    value = checked_product(value, sizes[symbol]);
  }
  return value;
}

}  // namespace foveal::internal
