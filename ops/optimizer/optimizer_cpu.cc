#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "common/prefetch.h"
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

// The floats by which a prefetch leads. The CPU's own stops at the end of each page.
constexpr size_t kAhead = 512;

HWY_INLINE Floats All(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Words All(uint32_t value) { return hn::Set(kWords, value); }
HWY_INLINE Words ShiftDown(Words words) { return hn::ShiftRight<15>(words); }

#undef SHARDLINE_LANEWISE
#define SHARDLINE_LANEWISE HWY_INLINE
#include "ops/optimizer/arithmetic-inl.h"

// Masked moves are many times slower on some CPUs, so only a run's last vector uses them.
constexpr size_t kWhole = 0;
HWY_INLINE Floats Load(const float* from, size_t count) {
  return count == kWhole ? hn::LoadU(kFloats, from) : hn::LoadN(kFloats, from, count);
}
HWY_INLINE void Store(Floats values, float* to, size_t count) {
  count == kWhole ? hn::StoreU(values, kFloats, to) : hn::StoreN(values, kFloats, to, count);
}

// Updates a whole vector, or `count` elements.
template <Rule kRule>
HWY_INLINE void UpdateLanes(const Coefficients& c, size_t count, size_t width, float* weights,
                            float* state, const float* gradient) {
  Floats weight = Load(weights, count);
  Floats first = SlotsOf(kRule) > 0 ? Load(state, count) : All(0.0f);
  Floats second = SlotsOf(kRule) > 1 ? Load(state + width, count) : All(0.0f);
  Advance(kRule, c, Load(gradient, count), weight, first, second);
  Store(weight, weights, count);
  if constexpr (SlotsOf(kRule) > 0) Store(first, state, count);
  if constexpr (SlotsOf(kRule) > 1) Store(second, state + width, count);
}

// The next run of a dense tensor follows this one in memory, which the next row of a table does
// not.
template <Rule kRule, bool kDense>
void UpdateRun(const Coefficients& coefficients, size_t size, size_t width, float* weights,
               float* state, const float* gradient) {
  // A copy, which stores to the weights cannot be thought to change.
  const Coefficients c = coefficients;
  constexpr size_t kStep = SlotsOf(kRule) > 0;
  const size_t lanes = hn::Lanes(kFloats);
  size_t i = 0;
  for (; i + lanes <= size; i += lanes) {
    if constexpr (kDense) {
      Prefetch<Access::kRead>(gradient + i + kAhead);
      Prefetch<Access::kRead>(weights + i + kAhead);
      if (SlotsOf(kRule) > 0) Prefetch<Access::kRead>(state + i + SlotsOf(kRule) * width);
      if (SlotsOf(kRule) > 1) Prefetch<Access::kRead>(state + i + 3 * width);
    }
    UpdateLanes<kRule>(c, kWhole, width, weights + i, state + i * kStep, gradient + i);
  }
  if (i < size)
    UpdateLanes<kRule>(c, size - i, width, weights + i, state + i * kStep, gradient + i);
}

template <bool kDense>
constexpr std::array<Kernel, 6> kKernels = {
    UpdateRun<Rule::kSgd, kDense>,      UpdateRun<Rule::kMomentum, kDense>,
    UpdateRun<Rule::kNesterov, kDense>, UpdateRun<Rule::kAdagrad, kDense>,
    UpdateRun<Rule::kAdam, kDense>,     UpdateRun<Rule::kFtrl, kDense>};

// The squares are summed in eight lanes, however wide the CPU's vectors are.
void UpdateRowwise(const Coefficients& coefficients, size_t size, size_t width, float* weights,
                   float* state, const float* gradient) {
  Coefficients c = coefficients;
  std::array<float, 8> sums{};
  const auto add = [&](size_t lane, size_t i) HWY_ATTR {
    const float g = c.gradient_scale * gradient[i] + c.l2 * weights[i];
    sums[lane] += g * g;
  };
  size_t i = 0;
  for (; i + sums.size() <= size; i += sums.size()) {
    for (size_t lane = 0; lane < sums.size(); ++lane) add(lane, i + lane);
  }
  for (size_t lane = 0; i + lane < size; ++lane) add(lane, i + lane);
  *state += std::accumulate(sums.begin(), sums.end(), 0.0f) / static_cast<float>(size);
  c.rate /= std::sqrt(*state) + c.epsilon;
  UpdateRun<Rule::kSgd, false>(c, size, width, weights, state, gradient);
}

Kernel RowwiseKernel() { return UpdateRowwise; }

Kernel KernelOf(Rule rule, bool dense) {
  return (dense ? kKernels<true> : kKernels<false>)[static_cast<int>(rule)];
}

struct Tally {
  // Takes a whole vector from `at` on, or `count` elements.
  HWY_INLINE void Copy(const CopyTask& task, size_t at, size_t count) {
    if (task.from != nullptr) Prefetch<Access::kRead>(task.from + at + kAhead);
    const Floats read = task.from ? Load(task.from + at, count) : All(0.0f);
    const Floats values = read * All(task.factor);
    if (task.to != nullptr) Store(values, task.to + at, count);
    const Words bits = hn::BitCast(kWords, values);
    largest = hn::Max(largest, bits & All(0x7fffffffU));
    const Words terms = ChecksumTerm(bits, salt);
    checksum =
        checksum + (count == kWhole ? terms : hn::IfThenElseZero(hn::FirstN(kWords, count), terms));
    salt = salt + All(static_cast<uint32_t>(hn::Lanes(kWords)) * kSaltStep);
    squares = hn::MulAdd(values, values, squares);
  }

  Words salt;
  Words largest;
  Words checksum;
  Floats squares;
};

Summary CopyRun(const CopyTask task) {
  Tally tally{hn::Iota(kWords, 0) * All(kSaltStep), All(0U), All(0U), All(0.0f)};
  const size_t size = task.size;
  const size_t lanes = hn::Lanes(kFloats);
  size_t i = 0;
  for (; i + lanes <= size; i += lanes) tally.Copy(task, i, kWhole);
  if (i < size) tally.Copy(task, i, size - i);
  return {hn::ReduceMax(kWords, tally.largest), hn::ReduceSum(kWords, tally.checksum),
          hn::ReduceSum(kFloats, tally.squares)};
}

}  // namespace shardline::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardline {

HWY_EXPORT(KernelOf);
HWY_EXPORT(RowwiseKernel);
HWY_EXPORT(CopyRun);

RowUpdate::RowUpdate(const proto::Optimizer& optimizer, int dim, int64_t update,
                     int64_t trainer_step)
    : coefficients_(CoefficientsOf(optimizer, update, trainer_step)), dim_(dim) {
  kernel_ = optimizer.has_rowwise_adagrad()
                ? HWY_DYNAMIC_DISPATCH(RowwiseKernel)()
                : HWY_DYNAMIC_DISPATCH(KernelOf)(coefficients_.rule, /*dense=*/false);
}

void Update(const UpdateTask& task) {
  const auto& [weights, state, gradient, size, width, c] = task;
  const auto kernel = HWY_DYNAMIC_DISPATCH(KernelOf)(c.rule, /*dense=*/true);
  for (int64_t i = 0; i < size; i += width) {
    kernel(c, std::min<int64_t>(width, size - i), width, weights + i, state + i * SlotsOf(c.rule),
           gradient + i);
  }
}

Summary Copy(const CopyTask& task) { return HWY_DYNAMIC_DISPATCH(CopyRun)(task); }

}  // namespace shardline
#endif
