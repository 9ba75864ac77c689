#include <algorithm>

#include "ops/embedding/embedding.h"

// Highway includes this file once more for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/embedding/embedding_cpu.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace shardline::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Side by side, a feature's rows of the output are too far apart for the CPU to foresee.
constexpr int64_t kBagsAhead = 16;

// Calls `body(d, c)` for vectors of the tag `d` that cover the channels. It narrows them toward the
// end, as masked moves are slow on some CPUs.
template <typename Body>
HWY_INLINE void ForEachVector(int64_t dim, Body body) {
  int64_t c = 0;
  const auto cover = [&](auto d) HWY_ATTR {
    const auto lanes = static_cast<int64_t>(hn::Lanes(d));
    for (; c + lanes <= dim; c += lanes) body(d, c);
  };
  cover(hn::ScalableTag<float>());
  cover(hn::CappedTag<float, 4>());
  cover(hn::CappedTag<float, 1>());
}

// Of the bags [begin, end). `rows` are those of the feature's table.
void PoolBags(const Feature feature, int64_t dim, const LookupArrays arrays, const float* rows,
              int64_t begin, int64_t end, float* output) {
  for (int64_t b = begin; b < end; ++b) {
    const Feature::Bag bag = feature.bag(arrays.offsets, b);
    const float factor = feature.FactorOf(bag, arrays.plan);
    float* const pooled = output + feature.output + b * feature.stride;
    if (b + kBagsAhead < feature.bags) __builtin_prefetch(pooled + kBagsAhead * feature.stride, 1);
    if (const int64_t i = bag.end + kBagsAhead;
        i < feature.first_id + feature.ids && arrays.plan[i] >= 0)
      __builtin_prefetch(rows + arrays.plan[i] * dim);
    // Most bags of a click model have one id.
    if (bag.end == bag.begin + 1 && !feature.weighted && arrays.plan[bag.begin] >= 0) {
      const float* const row = rows + arrays.plan[bag.begin] * dim;
      ForEachVector(dim, [&](auto d, int64_t c)
                             HWY_ATTR { hn::StoreU(hn::LoadU(d, row + c), d, pooled + c); });
      continue;
    }
    ForEachVector(dim, [&](auto d, int64_t c) HWY_ATTR {
      auto sum = hn::Zero(d);
      for (int64_t i = bag.begin; i < bag.end; ++i) {
        if (arrays.plan[i] < 0) continue;
        sum += hn::LoadU(d, rows + arrays.plan[i] * dim + c) *
               hn::Set(d, feature.WeightOf(arrays.weights, i));
      }
      hn::StoreU(sum * hn::Set(d, factor), d, pooled + c);
    });
  }
}

void AddGradients(const Feature feature, int64_t dim, const LookupArrays arrays,
                  const float* output_gradient, float* rows) {
  for (int64_t b = 0; b < feature.bags; ++b) {
    const Feature::Bag bag = feature.bag(arrays.offsets, b);
    const float factor = feature.FactorOf(bag, arrays.plan);
    const float* const pooled = output_gradient + feature.output + b * feature.stride;
    if (b + kBagsAhead < feature.bags) __builtin_prefetch(pooled + kBagsAhead * feature.stride);
    for (int64_t i = bag.begin; i < bag.end; ++i) {
      if (arrays.plan[i] < 0) continue;
      float* const row = rows + arrays.plan[i] * dim;
      const float share = factor * feature.WeightOf(arrays.weights, i);
      ForEachVector(dim, [&](auto d, int64_t c) HWY_ATTR {
        hn::StoreU(hn::LoadU(d, row + c) + hn::LoadU(d, pooled + c) * hn::Set(d, share), d,
                   row + c);
      });
    }
  }
}

}  // namespace shardline::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardline {

HWY_EXPORT(PoolBags);
HWY_EXPORT(AddGradients);

void Pool(const Lookup& lookup, const LookupArrays& arrays, const float* rows, float* output,
          Workers workers) {
  // A task has these bags of every feature, so that it writes whole lines of the output.
  constexpr int64_t kBags = 256;
  int64_t most = 0;
  for (const Feature& feature : lookup.features) most = std::max(most, feature.bags);
  workers.run((most + kBags - 1) / kBags, [&](int64_t task) {
    for (const Feature& feature : lookup.features) {
      const Lookup::Table& table = lookup.tables[feature.table];
      HWY_DYNAMIC_DISPATCH(PoolBags)(feature, table.dim, arrays, rows + table.first_float,
                                     task * kBags, std::min(feature.bags, (task + 1) * kBags),
                                     output);
    }
  });
}

void SumGradients(const Lookup& lookup, const LookupArrays& arrays, const float* output_gradient,
                  float* row_gradients, Workers workers) {
  workers.run(static_cast<int64_t>(lookup.table_count()), [&](int64_t t) {
    float* const rows = row_gradients + lookup.tables[t].first_float;
    std::fill(rows, row_gradients + lookup.tables[t + 1].first_float, 0.0f);
    for (const Feature& feature : lookup.features) {
      if (feature.table != t) continue;
      HWY_DYNAMIC_DISPATCH(AddGradients)(feature, lookup.tables[t].dim, arrays, output_gradient,
                                         rows);
    }
  });
}

}  // namespace shardline
#endif
