#include "runtime/jit/archive.h"

#include <gtest/gtest.h>

#include "foveal/error.h"

namespace foveal::cuda {
namespace {

const Digest kFirst = Hasher().add("first").digest();
const Digest kSecond = Hasher().add("second").digest();
const std::map<Digest, std::string> kCubins{{kFirst, std::string("a\0b", 3)}, {kSecond, "kernel"}};

/// kCubins as format 1 stores them: the header, and then a line for each. It must never change.
std::string format_1() {
  constexpr std::string_view kHex =
      "464f5645414c4b420100000005000000312e322e3302000000"
      "51a203791082690c8cf74f6b8e13dd6394d1b0fd67360f51ccf7daefe0de8c6e060000006b65726e656c"
      "d6be129efefeb46dbf643cbe8e7b7140b7cb0082bc757316e8fd6cdf4ddaaee603000000610062";
  std::string bytes;
  for (std::size_t at = 0; at < kHex.size(); at += 2) {
    bytes += static_cast<char>(std::stoi(std::string(kHex.substr(at, 2)), nullptr, 16));
  }
  return bytes;
}

TEST(Archive, WritesFormat1) { EXPECT_EQ(Archive::serialize("1.2.3", kCubins), format_1()); }

TEST(Archive, ReadsFormat1) {
  const Archive archive(format_1());
  EXPECT_EQ(archive.release(), "1.2.3");
  EXPECT_EQ(archive.size(), 2);
  for (const auto& [key, cubin] : kCubins) EXPECT_EQ(archive.find(key), cubin);
  EXPECT_EQ(archive.find(Hasher().add("third").digest()), std::nullopt);
}

TEST(Archive, RefusesAnyOtherLength) {
  const std::string bytes = Archive::serialize("1.2.3", kCubins);
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_THROW(Archive(bytes.substr(0, size)), BackendError) << size;
  }
  EXPECT_THROW(Archive(bytes + '\0'), BackendError);
}

TEST(Archive, NoFlippedBitGivesAWrongKernel) {
  const std::string bytes = Archive::serialize("1.2.3", kCubins);
  for (std::size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    std::string damaged = bytes;
    damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ (1 << bit % 8));
    try {
      const Archive archive(damaged);
      bool noticed = archive.release() != "1.2.3";
      for (const auto& [key, cubin] : kCubins) {
        EXPECT_EQ(archive.find(key).value_or(cubin), cubin) << bit;
        noticed |= !archive.find(key);
      }
      EXPECT_TRUE(noticed) << bit;
    } catch (const BackendError&) {
    }
  }
}

TEST(Hasher, KeepsPartsApart) {
  EXPECT_NE(Hasher().add("ab").add("c").digest(), Hasher().add("a").add("bc").digest());
}

}  // namespace
}  // namespace foveal::cuda
