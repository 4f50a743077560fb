// A 128-bit FNV-1a hash. It names things and detects damage; it is no defence against forgery.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string_view>

namespace foveal::core {

using Digest = std::array<std::uint8_t, 16>;

class Hasher {
 public:
  /// The length counts too, so that no two lists of parts run together into the same text.
  Hasher& add(std::string_view part) {
    mix(part.size());
    for (const char byte : part) mix(static_cast<std::uint8_t>(byte));
    return *this;
  }
  Hasher& add(std::uint64_t word) {
    mix(word);
    return *this;
  }
  Hasher& add(const Digest& part) {
    for (const std::uint8_t byte : part) mix(byte);
    return *this;
  }

  [[nodiscard]] Digest digest() const { return std::bit_cast<Digest>(state_); }

 private:
  static constexpr __uint128_t kPrime = (__uint128_t{1} << 88U) + 0x13B;

  void mix(std::uint64_t value) { state_ = (state_ ^ value) * kPrime; }

  __uint128_t state_ = __uint128_t{0x6C62272E07BB0142} << 64U | 0x62B821756295C58D;
};

}  // namespace foveal::core
