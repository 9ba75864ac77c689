#include "common/vector_math.h"

// Highway includes this file once more for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/vector_math.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace shardline::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

bool AllFinite(const float* values, size_t count) {
  const hn::ScalableTag<float> d;
  auto finite = hn::FirstN(d, hn::Lanes(d));
  size_t i = 0;
  for (; i + hn::Lanes(d) <= count; i += hn::Lanes(d)) {
    finite = hn::And(finite, hn::IsFinite(hn::LoadU(d, values + i)));
  }
  return hn::AllTrue(d, hn::And(finite, hn::IsFinite(hn::LoadN(d, values + i, count - i))));
}

void Multiply(float* values, size_t count, float factor) {
  const hn::ScalableTag<float> d;
  size_t i = 0;
  for (; i + hn::Lanes(d) <= count; i += hn::Lanes(d)) {
    hn::StoreU(hn::Mul(hn::LoadU(d, values + i), hn::Set(d, factor)), d, values + i);
  }
  for (; i < count; ++i) values[i] *= factor;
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
HWY_EXPORT(Multiply);
HWY_EXPORT(AddTo);

bool AllFinite(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(AllFinite)(values.data(), values.size());
}

void Multiply(std::span<float> values, float factor) {
  HWY_DYNAMIC_DISPATCH(Multiply)(values.data(), values.size(), factor);
}

void AddTo(float* sum, std::span<const float> values) {
  HWY_DYNAMIC_DISPATCH(AddTo)(sum, values.data(), values.size());
}

}  // namespace shardline
#endif
