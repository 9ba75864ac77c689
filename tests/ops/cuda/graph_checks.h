#pragma once

#include "ops/embedding/embedding_cuda.h"
#include "ops/neighbor_sampler/neighbor_sampler_cuda.h"
#include "ops/segment/segment_cuda.h"
#include "tests/ops/cuda/fixture.h"
#include "worker/client/id_groups.h"

namespace shardline::cuda {

inline shardline::Subgraph ExpectSameSample(Adjacency graph, std::span<const int64_t> seeds,
                                            const std::vector<int>& fanouts, uint64_t key) {
  shardline::Subgraph expected = NeighborSampler(graph).Sample(seeds, fanouts, key).value();
  const Subgraph actual =
      SampleNeighbors(stream(), {Up(graph.offsets).span(), Up(graph.neighbors).span()},
                      Up(seeds).span(), fanouts, key)
          .value();
  EXPECT_TRUE(Equal(actual.nodes, expected.nodes));
  EXPECT_TRUE(Equal(actual.offsets, expected.offsets));
  EXPECT_TRUE(Equal(actual.sources, expected.sources));
  EXPECT_EQ(actual.within_hops, expected.within_hops);
  return expected;
}

// Mean and maximum, forward and backward.
template <typename T>
void ExpectSameReductions(const Segments& host, const std::vector<T>& input) {
  const int64_t rows = std::ssize(input) / host.channels;
  const int64_t size = host.count() * host.channels;
  const Array<int64_t> offsets = Up(host.offsets);
  const Array<int64_t> sources = Up(host.sources);
  const Segments device{offsets.span(), sources.span(), host.channels};
  RequireValid(stream(), device, rows);
  Random random(4);
  const std::vector<T> dy = Noise<T>(size, random);
  std::vector<T> y(size), dx(input.size());
  std::vector<Winner<T>> winners(size);
  const Array<T> own_y = stream().Allocate<T>(size);
  const Array<T> own_dx = stream().Allocate<T>(std::ssize(input));
  const Array<Winner<T>> own_winners = stream().Allocate<Winner<T>>(size);

  shardline::SegmentMean(host, input.data(), {0, host.count()}, y.data());
  SegmentMean(stream(), device, Up(input).data(), own_y.data());
  EXPECT_TRUE(Close(own_y, y));
  shardline::SegmentMeanBackward(host, dy.data(), {0, rows}, dx.data());
  SegmentMeanBackward(stream(), device, Up(dy).data(), rows, own_dx.data());
  EXPECT_TRUE(Close(own_dx, dx));

  shardline::SegmentMax(host, input.data(), {0, host.count()}, y.data(), winners.data());
  SegmentMax(stream(), device, Up(input).data(), own_y.data(), own_winners.data());
  EXPECT_TRUE(Close(own_y, y));
  EXPECT_TRUE(Equal(own_winners, winners));
  shardline::SegmentMaxBackward(host, dy.data(), winners.data(), {0, rows}, dx.data());
  SegmentMaxBackward(stream(), device, Up(dy).data(), own_winners.data(), rows, own_dx.data());
  EXPECT_TRUE(Close(own_dx, dx));
}

inline void ExpectSameLookup(std::span<const uint64_t> list, int64_t dim) {
  const internal::IdGroups expected(list);
  const DistinctIds actual = DistinctIds::Of(stream(), Up(list).span());
  EXPECT_TRUE(Equal(actual.ids, expected.ids()));
  const int64_t groups = std::ssize(expected.ids());
  Random random(5);
  const std::vector<float> rows = Noise<float>(groups * dim, random);
  const std::vector<float> gradients = Noise<float>(std::ssize(list) * dim, random);
  std::vector<float> gathered(gradients.size()), merged(rows.size());
  for (int64_t group = 0; group < groups; ++group) {
    for (uint32_t position : expected.positions(group)) {
      for (int64_t c = 0; c < dim; ++c) {
        gathered[position * dim + c] = rows[group * dim + c];
        merged[group * dim + c] += gradients[position * dim + c];
      }
    }
  }
  const Array<float> own_gathered = stream().Allocate<float>(std::ssize(gathered));
  const Array<float> own_merged = stream().Allocate<float>(std::ssize(merged));
  actual.Gather(stream(), Up(rows).data(), dim, own_gathered.data());
  actual.Merge(stream(), Up(gradients).data(), dim, own_merged.data());
  EXPECT_TRUE(Equal(own_gathered, gathered));
  EXPECT_TRUE(Equal(own_merged, merged));
}

}  // namespace shardline::cuda
