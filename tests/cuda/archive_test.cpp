#include "cuda/host/archive.h"

#include <gtest/gtest.h>

#include "foveal/error.h"

namespace foveal::cuda {
namespace {

const Digest kFirst = Hasher().add("first").digest();
const Digest kSecond = Hasher().add("second").digest();
const std::map<Digest, std::string> kCubins{{kFirst, std::string("a\0b", 3)}, {kSecond, "kernel"}};

TEST(Archive, ReadsWhatWasWritten) {
  const Archive archive(Archive::serialize("1.2.3", kCubins));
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
