// Values that are known in float64, on the device in any floating-point type.
#pragma once

#include "ops/kernels/view.h"
#include "tests/ops/cuda/fixture.h"

namespace shardline::cuda {

template <typename Body>
auto WithStorage(Element element, Body body) {
  if (element == Element::kFloat16) return body.template operator()<_Float16>();
  if (element == Element::kBFloat16) return body.template operator()<__bf16>();
  return WithFloat(element, body);
}

// Twice the error of rounding to it, or for the wide types that of a long sum.
inline double Tolerance(Element element) {
  if (element == Element::kFloat16) return 0x1p-10;
  if (element == Element::kBFloat16) return 0x1p-7;
  return element == Element::kFloat32 ? 1e-5 : 1e-12;
}

// Values that `element` holds exactly.
inline std::vector<double> ExactNoise(Element element, int64_t count, Random& random,
                                      float mean = 0) {
  std::vector<double> values(count);
  WithStorage(element, [&]<typename T>() {
    for (double& value : values) value = static_cast<T>(mean + random.Signed());
  });
  return values;
}

// It begins `skipped` values into its memory.
inline View Place(const std::vector<double>& values, Element element,
                  std::initializer_list<int64_t> shape, int skipped = 0) {
  return WithStorage(element, [&]<typename T>() {
    std::vector<T> narrow(skipped);
    for (double value : values) narrow.push_back(static_cast<T>(value));
    const auto array = std::make_shared<Array<T>>(Up(narrow));
    return View{array->data() + skipped, element, shape, array};
  });
}

// For a result. It is full of NaN.
inline View Unwritten(Element element, std::initializer_list<int64_t> shape, int skipped = 0) {
  return Place(std::vector<double>(View{.shape = shape}.size(), NAN), element, shape, skipped);
}

inline std::vector<double> Fetch(const View& view) {
  return WithStorage(view.element, [&]<typename T>() {
    const std::vector<T> values = stream().Download<T>(view.Values<T>());
    return std::vector<double>(values.begin(), values.end());
  });
}

// The largest difference over the largest expected value. It is infinite if a value is NaN.
inline double Error(const std::vector<double>& actual, const std::vector<double>& expected) {
  double error = actual.size() == expected.size() ? 0 : INFINITY;
  double largest = std::numeric_limits<double>::min();
  for (size_t i = 0; i < std::min(actual.size(), expected.size()); ++i) {
    error = std::isnan(actual[i]) ? INFINITY : std::max(error, std::abs(actual[i] - expected[i]));
    largest = std::max(largest, std::abs(expected[i]));
  }
  return error / largest;
}

}  // namespace shardline::cuda
