#include "common/vector_math.h"

// Highway includes this file once more for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/vector_math.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace shardline::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <bool kCopy>
HWY_INLINE bool CheckFinite(const float* values, size_t count, float* out) {
  const hn::ScalableTag<float> d;
  const size_t lanes = hn::Lanes(d);
  auto finite = hn::FirstN(d, lanes);
  const auto take = [&](size_t i, size_t n) HWY_ATTR {
    const auto vector = hn::LoadN(d, values + i, n);
    finite = hn::And(finite, hn::IsFinite(vector));
    if constexpr (kCopy) hn::StoreN(vector, d, out + i, n);
  };
  size_t i = 0;
  for (; i + lanes <= count; i += lanes) take(i, lanes);
  if (i < count) take(i, count - i);
  return hn::AllTrue(d, finite);
}

bool AllFinite(const float* values, size_t count) {
  return CheckFinite<false>(values, count, nullptr);
}

bool CopyAndCheckFinite(const float* values, size_t count, float* out) {
  return CheckFinite<true>(values, count, out);
}

void AddTo(float* sum, const float* values, size_t count) {
  const hn::ScalableTag<float> d;
  size_t i = 0;
  for (; i + hn::Lanes(d) <= count; i += hn::Lanes(d)) {
    hn::StoreU(hn::Add(hn::LoadU(d, sum + i), hn::LoadU(d, values + i)), d, sum + i);
  }
  for (; i < count; ++i) sum[i] += values[i];
}

}  // namespace shardline::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardline {

HWY_EXPORT(AllFinite);
HWY_EXPORT(CopyAndCheckFinite);
HWY_EXPORT(AddTo);

bool AllFinite(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(AllFinite)(values.data(), values.size());
}

bool CopyAndCheckFinite(std::span<const float> values, float* out) {
  return HWY_DYNAMIC_DISPATCH(CopyAndCheckFinite)(values.data(), values.size(), out);
}

void AddTo(float* sum, std::span<const float> values) {
  HWY_DYNAMIC_DISPATCH(AddTo)(sum, values.data(), values.size());
}

}  // namespace shardline
#endif
