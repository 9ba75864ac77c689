#include "rpc/wire.h"

#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#include "gmock/gmock.h"
#include "tests/instruction_sets.h"

namespace shardline {
namespace {

// IEEE 754's definition of a positive 16-bit number. The first beyond the range is a power of two.
float ValueOf(uint16_t bits, Wire wire) {
  const int fraction_bits = wire == Wire::kFloat16 ? 10 : 7;
  const int bias = (1 << (14 - fraction_bits)) - 1;
  const int exponent = bits >> fraction_bits;
  const int digits = bits % (1 << fraction_bits) + (exponent > 0 ? 1 << fraction_bits : 0);
  return std::ldexp(static_cast<float>(digits), std::max(exponent, 1) - bias - fraction_bits);
}

class NarrowWire : public testing::TestWithParam<Wire> {
 protected:
  const uint16_t infinity = GetParam() == Wire::kFloat16 ? 0x7c00 : 0x7f80;
};

TEST_P(NarrowWire, EveryValueComesBackAndThoseBetweenRoundToTheNearestEven) {
  std::vector<float> values;
  std::vector<uint16_t> expected;
  std::vector<float> rounded;
  const auto add = [&](float value, uint16_t bits) {
    values.insert(values.end(), {value, -value});
    expected.insert(expected.end(), {bits, static_cast<uint16_t>(bits | 0x8000)});
    rounded.insert(rounded.end(), {ValueOf(bits, GetParam()), -ValueOf(bits, GetParam())});
  };
  for (uint16_t bits = 0; bits + 1 < infinity; ++bits) {
    const float low = ValueOf(bits, GetParam());
    const float middle = low + (ValueOf(bits + 1, GetParam()) - low) / 2;
    add(low, bits);
    add(std::nextafter(middle, 0.0f), bits);
    add(middle, bits + bits % 2);
    add(std::nextafter(middle, INFINITY), bits + 1);
  }
  ForEachInstructionSet([&] {
    const WireCodec& codec = WireCodec::Of(GetParam());
    std::vector<uint16_t> bits(values.size());
    std::vector<float> back(values.size());
    ASSERT_TRUE(codec.encode(values.data(), values.size(), reinterpret_cast<char*>(bits.data())));
    ASSERT_TRUE(codec.decode(reinterpret_cast<char*>(expected.data()), back.size(), back.data()));
    for (size_t i = 0; i < values.size(); ++i) {
      ASSERT_EQ(bits[i], expected[i]) << values[i];
      ASSERT_EQ(back[i], rounded[i]);
    }
  });
}

TEST_P(NarrowWire, AValueThatWouldRoundToInfinityIsFoundAnywhere) {
  const float largest = ValueOf(infinity - 1, GetParam());
  const float too_large = largest + (largest - ValueOf(infinity - 2, GetParam())) / 2;
  ForEachInstructionSet([&] {
    const WireCodec& codec = WireCodec::Of(GetParam());
    for (size_t size = 1; size <= 35; ++size) {
      std::vector<float> values(size, std::nextafter(too_large, 0.0f));
      // At an odd address, and ending where its memory does.
      std::vector<char> room(1 + 2 * size);
      char* const bytes = room.data() + 1;
      ASSERT_TRUE(codec.encode(values.data(), size, bytes));
      ASSERT_TRUE(codec.decode(bytes, size, values.data()));
      ASSERT_THAT(values, testing::Each(largest));
      for (size_t i = 0; i < size; ++i) {
        values[i] = i % 2 == 0 ? -too_large : NAN;
        ASSERT_FALSE(codec.encode(values.data(), size, bytes));
        std::memcpy(bytes + 2 * i, &infinity, 2);
        ASSERT_FALSE(codec.decode(bytes, size, values.data()));
        values[i] = 0;
      }
    }
  });
}

INSTANTIATE_TEST_SUITE_P(, NarrowWire, testing::Values(Wire::kBfloat16, Wire::kFloat16));

}  // namespace
}  // namespace shardline
