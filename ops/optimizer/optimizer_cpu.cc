#include <algorithm>
#include <array>

#include "ops/optimizer/optimizer.h"

// Highway includes this file once more for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/optimizer/optimizer_cpu.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace shardline::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::ScalableTag<float> kFloats;
constexpr hn::ScalableTag<uint32_t> kWords;
using Floats = hn::Vec<hn::ScalableTag<float>>;
using Words = hn::Vec<hn::ScalableTag<uint32_t>>;
using Kernel = void (*)(const Coefficients&, size_t, size_t, float*, float*, const float*);

HWY_INLINE Floats All(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Words All(uint32_t value) { return hn::Set(kWords, value); }
HWY_INLINE Words ShiftDown(Words words) { return hn::ShiftRight<15>(words); }

#undef SHARDLINE_LANEWISE
#define SHARDLINE_LANEWISE HWY_INLINE
#include "ops/optimizer/arithmetic-inl.h"

// Updates `count` elements, at most one vector's worth.
template <Rule kRule>
HWY_INLINE void UpdateLanes(const Coefficients& c, size_t count, size_t width, float* weights,
                            float* state, const float* gradient) {
  Floats weight = hn::LoadN(kFloats, weights, count);
  Floats first = SlotsOf(kRule) > 0 ? hn::LoadN(kFloats, state, count) : All(0.0f);
  Floats second = SlotsOf(kRule) > 1 ? hn::LoadN(kFloats, state + width, count) : All(0.0f);
  Advance(kRule, c, hn::LoadN(kFloats, gradient, count), weight, first, second);
  hn::StoreN(weight, kFloats, weights, count);
  if constexpr (SlotsOf(kRule) > 0) hn::StoreN(first, kFloats, state, count);
  if constexpr (SlotsOf(kRule) > 1) hn::StoreN(second, kFloats, state + width, count);
}

template <Rule kRule>
void UpdateRun(const Coefficients& coefficients, size_t size, size_t width, float* weights,
               float* state, const float* gradient) {
  // A copy, which stores to the weights cannot be thought to change.
  const Coefficients c = coefficients;
  constexpr size_t kStep = SlotsOf(kRule) > 0;
  const size_t lanes = hn::Lanes(kFloats);
  size_t i = 0;
  for (; i + lanes <= size; i += lanes) {
    UpdateLanes<kRule>(c, lanes, width, weights + i, state + i * kStep, gradient + i);
  }
  if (i < size)
    UpdateLanes<kRule>(c, size - i, width, weights + i, state + i * kStep, gradient + i);
}

Kernel KernelOf(Rule rule) {
  using enum Rule;
  return std::array<Kernel, 5>{UpdateRun<kSgd>, UpdateRun<kMomentum>, UpdateRun<kNesterov>,
                               UpdateRun<kAdagrad>, UpdateRun<kAdam>}[static_cast<int>(rule)];
}

struct Tally {
  // Takes `count` elements from `at` on, at most one vector's worth.
  HWY_INLINE void Copy(const CopyTask& task, size_t at, size_t count) {
    const Floats read = task.from ? hn::LoadN(kFloats, task.from + at, count) : All(0.0f);
    const Floats values = read * All(task.factor);
    if (task.to != nullptr) hn::StoreN(values, kFloats, task.to + at, count);
    const Words bits = hn::BitCast(kWords, values);
    largest = hn::Max(largest, bits & All(0x7fffffffU));
    checksum =
        checksum + hn::IfThenElseZero(hn::FirstN(kWords, count), ChecksumTerm(bits, position));
    position = position + All(static_cast<uint32_t>(hn::Lanes(kWords)));
    const auto low = hn::PromoteLowerTo(kDoubles, values);
    squares = hn::MulAdd(low, low, squares);
#if HWY_TARGET != HWY_SCALAR
    const auto high = hn::PromoteUpperTo(kDoubles, values);
    more_squares = hn::MulAdd(high, high, more_squares);
#endif
  }

  static constexpr hn::ScalableTag<double> kDoubles{};
  Words position;
  Words largest;
  Words checksum;
  hn::Vec<hn::ScalableTag<double>> squares;
  hn::Vec<hn::ScalableTag<double>> more_squares;
};

Summary CopyRun(const CopyTask task) {
  const auto zero = hn::Zero(Tally::kDoubles);
  Tally tally{hn::Iota(kWords, 0), All(0U), All(0U), zero, zero};
  const size_t size = task.size;
  const size_t lanes = hn::Lanes(kFloats);
  size_t i = 0;
  for (; i + lanes <= size; i += lanes) tally.Copy(task, i, lanes);
  if (i < size) tally.Copy(task, i, size - i);
  return {hn::ReduceMax(kWords, tally.largest), hn::ReduceSum(kWords, tally.checksum),
          hn::ReduceSum(Tally::kDoubles, tally.squares + tally.more_squares)};
}

}  // namespace shardline::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardline {

HWY_EXPORT(KernelOf);
HWY_EXPORT(CopyRun);

RowUpdate::RowUpdate(const proto::Optimizer& optimizer, int dim, int64_t update,
                     int64_t trainer_step)
    : coefficients_(CoefficientsOf(optimizer, update, trainer_step)), dim_(dim) {
  kernel_ = HWY_DYNAMIC_DISPATCH(KernelOf)(coefficients_.rule);
}

void Update(const UpdateTask& task) {
  const auto& [weights, state, gradient, size, width, c] = task;
  const auto kernel = HWY_DYNAMIC_DISPATCH(KernelOf)(c.rule);
  for (int64_t i = 0; i < size; i += width) {
    kernel(c, std::min<int64_t>(width, size - i), width, weights + i, state + i * SlotsOf(c.rule),
           gradient + i);
  }
}

Summary Copy(const CopyTask& task) { return HWY_DYNAMIC_DISPATCH(CopyRun)(task); }

}  // namespace shardline
#endif
