// For tests that hold a CUDA kernel equal to the CPU's, on a GPU or on the host's stand-in for one.
#pragma once

#include <algorithm>
#include <cmath>
#include <ranges>
#include <vector>

#include "common/random.h"
#include "ops/cuda/plain_stream.h"
#include "tests/matchers.h"

namespace shardline::cuda {

class DeviceTest : public testing::Test {
 protected:
  void SetUp() override {
    if (PlainStream() == nullptr) GTEST_SKIP() << "there is no GPU";
  }
};

inline const Stream& stream() { return *PlainStream(); }

template <std::ranges::contiguous_range Values, typename T = std::ranges::range_value_t<Values>>
Array<T> Up(const Values& values) {
  return stream().Upload<T>(values);
}

template <typename T>
std::vector<T> Down(const Array<T>& array) {
  return stream().Download(array.span());
}

template <typename T>
std::vector<T> Noise(int64_t count, Random& random) {
  std::vector<T> values(count);
  for (T& value : values) value = random.Signed();
  return values;
}

template <typename T>
testing::AssertionResult Equal(const Array<T>& device, const auto& expected) {
  const std::vector<T> actual = Down(device);
  const auto [ours, theirs] = std::ranges::mismatch(actual, expected);
  if (ours == actual.end() && theirs == expected.end()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "of " << actual.size() << " and " << expected.size()
                                     << " values, the first to differ is " << ours - actual.begin();
}

// The largest difference, against the largest expected value. NaNs and infinities must be the same.
template <typename T>
testing::AssertionResult Close(const Array<T>& device, const std::vector<T>& expected) {
  const std::vector<T> actual = Down(device);
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "sizes differ";
  double largest = 0;
  for (T value : expected)
    largest = std::isfinite(value) ? std::max<double>(largest, std::abs(value)) : largest;
  const double bound = largest * (sizeof(T) == sizeof(float) ? 1e-4 : 1e-12);
  for (size_t i = 0; i < actual.size(); ++i) {
    if (actual[i] == expected[i] || std::abs(actual[i] - expected[i]) <= bound ||
        (std::isnan(actual[i]) && std::isnan(expected[i]))) {
      continue;
    }
    return testing::AssertionFailure()
           << "value " << i << " is " << actual[i] << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

}  // namespace shardline::cuda
