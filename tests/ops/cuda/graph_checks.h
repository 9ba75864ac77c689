#pragma once

#include "ops/neighbor_sampler/neighbor_sampler_cuda.h"
#include "ops/segment/segment_cuda.h"
#include "tests/ops/cuda/fixture.h"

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

}  // namespace shardline::cuda
