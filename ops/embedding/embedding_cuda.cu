// After the row of each id, the plan has the ids' positions sorted by table and hash, and then
// where each distinct id begins among those. So one thread can sum a gradient in order, with no
// atomics.

#include <bit>

#include "ops/cuda/algorithms.h"
#include "ops/embedding/embedding_cuda.h"
#include "rpc/routing.h"

namespace shardline::cuda {
namespace {

// The last of `count` items that begins at or before `at`.
template <typename Item>
__device__ const Item& Holder(const Item* items, int64_t count, int64_t Item::* first, int64_t at) {
  return items[Bisect(count, [&](int64_t i) { return items[i].*first > at; }) - 1];
}

// Calls `body(feature, b, bag)` for each bag.
template <typename Body>
void ForEachBag(const Stream& stream, const Lookup& lookup, const int64_t* offsets, Body body) {
  const Array<Feature> features = stream.Upload(std::span(lookup.features));
  ForEach(stream, lookup.bags,
          [=, all = features.data(), count = features.size()] __device__(int64_t number) {
            const Feature& feature = Holder(all, count, &Feature::first_bag, number);
            const int64_t b = number - feature.first_bag;
            const Feature::Bag bag = feature.bag(offsets, b);
            const bool valid = feature.IsValid(bag, b);
            Require(valid, kBadOffsets);
            if (valid) body(feature, b, bag);
          });
}

}  // namespace

void FindDistinct(const Stream& stream, const Lookup& lookup, const LookupArrays& arrays,
                  const uint64_t* ids, int64_t* distinct) {
  const int64_t count = lookup.ids;
  const auto tables = static_cast<uint32_t>(lookup.table_count());
  // An id that is left out keeps a table beyond the last, and so is sorted to the end.
  const Array<uint32_t> owners = stream.Filled<uint32_t>(count, 0xff);
  uint32_t* const table_of = owners.data();
  ForEachBag(stream, lookup, arrays.offsets,
             [=] __device__(const Feature& feature, int64_t, Feature::Bag bag) {
               for (int64_t i = bag.begin; i < bag.end; ++i) {
                 if (!feature.padded || ids[i] != feature.padding) table_of[i] = feature.table;
               }
             });

  stream.Fill(distinct, 0, lookup.distinct_size() * sizeof(int64_t));
  if (count == 0) return;

  Array<int64_t> order = Iota(stream, count);
  for (int shift : {0, 32}) {
    StableSortBy(stream, order, [=] __device__(int64_t i) { return HashId(ids[i]) >> shift; });
  }
  StableSortBy(
      stream, order, [=] __device__(int64_t i) { return table_of[i]; }, std::bit_width(tables));
  const int64_t* const sorted = order.data();
  const Array<int64_t> firsts = Starts(stream, count, [=] __device__(int64_t p) {
    const int64_t i = sorted[p];
    return table_of[i] < tables &&
           (p == 0 || ids[sorted[p - 1]] != ids[i] || table_of[sorted[p - 1]] != table_of[i]);
  });

  const int64_t* const rows_before = firsts.data();
  int64_t* const places = arrays.plan;
  int64_t* const members = places + count;
  int64_t* const starts = members + count;
  ForEach(stream, tables + 1, [=] __device__(int64_t t) {
    const int64_t p = Bisect(count, [&](int64_t q) { return table_of[sorted[q]] >= t; });
    distinct[t] = rows_before[p];
    if (t == tables) starts[rows_before[p]] = p;
  });
  ForEach(stream, count, [=] __device__(int64_t p) {
    const int64_t i = members[p] = sorted[p];
    const int64_t row = rows_before[p + 1] - 1;
    places[i] = table_of[i] < tables ? row - distinct[table_of[i]] : -1;
    if (row != rows_before[p]) return;
    distinct[tables + 1 + row] = static_cast<int64_t>(ids[i]);
    starts[row] = p;
  });
}

void Pool(const Stream& stream, const Lookup& lookup, const LookupArrays& arrays, const float* rows,
          float* output) {
  const Array<Feature> features = stream.Upload(std::span(lookup.features));
  const Array<Lookup::Table> tables = stream.Upload(std::span(lookup.tables));
  const Feature* const all = features.data();
  const int64_t count = features.size();
  const Lookup::Table* const table_at = tables.data();
  const LookupArrays in = arrays;
  ForEach(stream, lookup.values, [=] __device__(int64_t value) {
    const Feature& feature = Holder(all, count, &Feature::first_value, value);
    const Lookup::Table table = table_at[feature.table];
    const int64_t b = (value - feature.first_value) / table.dim;
    const int64_t c = (value - feature.first_value) % table.dim;
    const Feature::Bag bag = feature.bag(in.offsets, b);
    float sum = 0;
    for (int64_t i = bag.begin; i < bag.end; ++i) {
      if (in.plan[i] < 0) continue;
      sum += rows[table.first_float + in.plan[i] * table.dim + c] * feature.WeightOf(in.weights, i);
    }
    output[feature.output + b * feature.stride + c] = sum * feature.FactorOf(bag, in.plan);
  });
}

void SumGradients(const Stream& stream, const Lookup& lookup, const LookupArrays& arrays,
                  const float* output_gradient, float* row_gradients) {
  // For each id, where its bag is in the output, and its share of that.
  const Array<int64_t> sources = stream.Allocate<int64_t>(lookup.ids);
  const Array<float> shares = stream.Allocate<float>(lookup.ids);
  int64_t* const source = sources.data();
  float* const share = shares.data();
  const LookupArrays in = arrays;
  ForEachBag(stream, lookup, in.offsets,
             [=] __device__(const Feature& feature, int64_t b, Feature::Bag bag) {
               const float factor = feature.FactorOf(bag, in.plan);
               for (int64_t i = bag.begin; i < bag.end; ++i) {
                 source[i] = feature.output + b * feature.stride;
                 share[i] = factor * feature.WeightOf(in.weights, i);
               }
             });

  const Array<Lookup::Table> tables = stream.Upload(std::span(lookup.tables));
  const Lookup::Table* const all = tables.data();
  const int64_t count = tables.size();
  const int64_t* const members = in.plan + lookup.ids;
  const int64_t* const starts = members + lookup.ids;
  Generate(stream, row_gradients, lookup.row_floats(), [=] __device__(int64_t value) {
    const Lookup::Table& table = Holder(all, count, &Lookup::Table::first_float, value);
    const int64_t row = table.first_row + (value - table.first_float) / table.dim;
    const int64_t c = (value - table.first_float) % table.dim;
    float sum = 0;
    for (int64_t p = starts[row]; p < starts[row + 1]; ++p)
      sum += output_gradient[source[members[p]] + c] * share[members[p]];
    return sum;
  });
}

}  // namespace shardline::cuda
