#pragma once

#include "ops/embedding/embedding_cuda.h"
#include "tests/ops/cuda/fixture.h"

namespace shardline::cuda {

struct LookupInput {
  std::vector<Feature> features;
  std::vector<uint64_t> ids;
  std::vector<int64_t> offsets;
  std::vector<float> weights;
};

inline void ExpectSameLookup(LookupInput given, std::span<const int64_t> dims, bool side_by_side) {
  Random random(5);
  Lookup lookup(given.features, dims, {.side_by_side = side_by_side});
  std::vector<int64_t> plan(lookup.plan_size(false));
  std::vector<int64_t> distinct(lookup.distinct_size());
  const LookupArrays host{given.offsets.data(), given.weights.data(), plan.data()};
  ASSERT_OK(shardline::FindDistinct(lookup, host, given.ids.data(), distinct.data()));
  const auto offsets = Up(given.offsets);
  const auto weights = Up(given.weights);
  const auto own_plan = stream().Allocate<int64_t>(lookup.plan_size(true));
  const auto own_distinct = stream().Allocate<int64_t>(lookup.distinct_size());
  const LookupArrays device{offsets.data(), weights.data(), own_plan.data()};
  FindDistinct(stream(), lookup, device, Up(given.ids).data(), own_distinct.data());
  ASSERT_TRUE(Equal(own_distinct, distinct));
  ASSERT_TRUE(Equal(own_plan.first(lookup.ids), plan));

  lookup.NoteRows(distinct.data());
  std::vector<float> rows = Noise<float>(lookup.row_floats(), random);
  std::vector<float> output(lookup.values);
  const auto own_rows = Up(rows);
  const auto own_output = stream().Allocate<float>(lookup.values);
  shardline::Pool(lookup, host, rows.data(), output.data());
  Pool(stream(), lookup, device, own_rows.data(), own_output.data());
  EXPECT_TRUE(Equal(own_output, output));

  const std::vector<float> gradient = Noise<float>(lookup.values, random);
  shardline::SumGradients(lookup, host, gradient.data(), rows.data());
  SumGradients(stream(), lookup, device, Up(gradient).data(), own_rows.data());
  EXPECT_TRUE(Equal(own_rows, rows));
}

// A row for each id.
inline void ExpectSameLookup(std::span<const uint64_t> ids, int64_t dim) {
  const Feature feature{.ids = std::ssize(ids), .bags = std::ssize(ids)};
  ExpectSameLookup({{feature}, {ids.begin(), ids.end()}}, {&dim, 1}, /*side_by_side=*/false);
}

}  // namespace shardline::cuda
