// The operators of ops/torch, forward and backward, on a GPU against the CPU.

#include <ATen/ATen.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <functional>
#include <vector>

#include "gmock/gmock.h"
#include "ops/torch/boundary_matching.h"
#include "ops/torch/dice.h"
#include "ops/torch/kernels.h"
#include "shardline/torch/neighbor_sampler.h"
#include "shardline/torch/segment.h"
#include "shardline/torch/sparse_tensor.h"
#include "shardline/torch/voxelize.h"

namespace shardline::ops {
namespace {

using at::Tensor;
using In = const std::vector<Tensor>&;
using testing::HasSubstr;
using testing::ThrowsMessage;

class Operators : public testing::Test {
 protected:
  void SetUp() override {
    const c10::DeviceIndex count =
        GpuType() ? c10::impl::VirtualGuardImpl(*GpuType()).deviceCount() : c10::DeviceIndex{0};
    if (count == 0) GTEST_SKIP() << "there is no GPU";
    // Where there are several, this is not the current one.
    gpu_ = {*GpuType(), static_cast<c10::DeviceIndex>(count - 1)};
    at::manual_seed(0);
  }

  // Inputs that require a gradient have theirs compared too. Any one input left behind must throw.
  void ExpectSame(const std::function<Tensor(In)>& operation, In inputs,
                  double bound = 1e-4) const {
    std::vector<Tensor> moved;
    for (const Tensor& input : inputs) {
      input.mutable_grad().reset();
      moved.push_back(input.detach().to(gpu_).requires_grad_(input.requires_grad()));
    }
    const Tensor expected = operation(inputs);
    const Tensor actual = operation(moved);
    ExpectClose(actual, expected, bound);
    if (expected.requires_grad()) {
      const Tensor gradient = at::randn_like(expected);
      expected.backward(gradient);
      actual.backward(gradient.to(actual.options()));
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].requires_grad()) ExpectClose(moved[i].grad(), inputs[i].grad(), bound);
      std::vector<Tensor> mixed = moved;
      mixed[i] = inputs[i];
      EXPECT_THAT([&] { operation(mixed); }, ThrowsMessage<c10::Error>(HasSubstr("on one device")));
    }
  }

  void ExpectClose(const Tensor& actual, const Tensor& expected, double bound) const {
    ASSERT_EQ(actual.device(), gpu_);
    ASSERT_EQ(actual.sizes(), expected.sizes());
    if (expected.numel() == 0) return;
    const Tensor reference = expected.to(at::kDouble);
    EXPECT_LE((actual.to(at::kCPU, at::kDouble) - reference).abs().max().item<double>(),
              bound * reference.abs().max().item<double>());
  }

  void ExpectEqual(In actual, In expected) const {
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_EQ(actual[i].scalar_type(), expected[i].scalar_type());
      ExpectClose(actual[i], expected[i], expected[i].is_floating_point() ? 1e-6 : 0);
    }
  }

  at::Device gpu_ = at::kCPU;
};

Tensor Learned(at::IntArrayRef shape) { return at::randn(shape).requires_grad_(); }

// Of two samples in a cube of 4.
Tensor RandomSites(int64_t count) {
  const Tensor cells = at::randperm(128, at::kLong).slice(0, 0, count).unsqueeze(1);
  return cells.div(at::tensor({64, 16, 4, 1}), "floor").remainder(4);
}

TEST_F(Operators, SegmentsAreReduced) {
  for (const auto reduce : {SegmentMean, SegmentMax}) {
    ExpectSame([&](In in) { return reduce(in[0], in[1], in[2]); },
               {Learned({9, 5}), at::randint(9, {12}, at::kLong),
                at::tensor({0, 3, 3, 4, 12}, at::kLong)});
  }
}

TEST_F(Operators, HardExamplesAreMinedAndScored) {
  ExpectSame([](In in) { return SelectHardExamples(in[0], in[1], in[2]); },
             {at::randn({2, 9, 11}), at::rand({2, 9, 11}) * 0.55, at::rand({2, 9, 11}) + 0.3});
  ExpectSame([](In in) { return Dice(in[0], in[1], in[2]); },
             {Learned({2, 3, 9, 11}), at::rand({2, 3, 9, 11}), at::rand({2, 9, 11}) > 0.5});
}

TEST_F(Operators, OneMatcherServesBothDevicesAndTypes) {
  const BoundaryMatcher match({.steps = 7, .durations = 5, .bins = 4});
  for (const at::ScalarType type : {at::kFloat, at::kDouble}) {
    ExpectSame([&](In in) { return match(in[0].to(type), in[1].to(type)); },
               {Learned({2, 3, 7}), Learned({6, 3, 4})});
  }
}

TEST_F(Operators, NarrowWideAndEmptyConvolutionsGoDownAndUp) {
  const auto there_and_back = [](In in) {
    const SparseTensor fine = Conv({in[0], in[1]}, in[2], Window::Cube(3));
    const SparseTensor coarse = Conv(fine, in[3], Window::Cube(2, 2));
    return Add(fine, ConvTranspose(coarse, in[3].mT(), Window::Cube(2, 2))).features();
  };
  for (const int64_t width : {5, 70}) {
    for (const int64_t rows : {0, 30}) {
      ExpectSame(there_and_back, {Learned({rows, 3}), RandomSites(rows), Learned({27, 3, width}),
                                  Learned({8, width, 4})});
    }
  }
}

TEST_F(Operators, ConvolutionsTakeSixteenBits) {
  for (const at::ScalarType type : {at::kBFloat16, at::kHalf}) {
    const auto convolve = [&](In in) {
      Tensor output =
          Conv({in[0], in[1]}, in[2].is_cpu() ? in[2] : in[2].to(type), Window::Cube(3)).features();
      EXPECT_EQ(output.scalar_type(), output.is_cpu() ? at::kFloat : type);
      return output;
    };
    ExpectSame(convolve, {Learned({30, 3}), RandomSites(30), Learned({27, 3, 5})}, 0.02);
  }
}

TEST_F(Operators, SitesArePooledAndMadeDense) {
  const std::vector inputs = {Learned({30, 3}), RandomSites(30)};
  for (const auto pool : {MaxPool, AveragePool}) {
    ExpectSame([&](In in) { return pool({in[0], in[1]}, Window::Cube(3, 2)).features(); }, inputs);
  }
  for (const auto pool : {GlobalMaxPool, GlobalAveragePool}) {
    ExpectSame([&](In in) { return pool({in[0], in[1]}, 3); }, inputs);
  }
  ExpectSame([](In in) { return ToDense({in[0], in[1]}, 2, {-1, 0, 0}, {5, 4, 4}); }, inputs);
}

TEST_F(Operators, PointsAreMergedWhereTheyAre) {
  const Tensor sites = RandomSites(9).index_select(0, at::randint(9, {30}, at::kLong));
  ExpectSame([](In in) { return MergePoints(in[0], in[1]).tensor.features(); },
             {Learned({30, 3}), sites});
  const auto [tensor, first_point, row_of_point] =
      MergePoints(at::ones({30, 1}, gpu_), sites.to(gpu_));
  const Tensor distinct = tensor.coordinates().cpu().to(at::kLong);
  EXPECT_EQ(distinct.size(0), std::get<0>(at::unique_dim(sites, 0)).size(0));
  EXPECT_TRUE(distinct.index_select(0, row_of_point.cpu()).equal(sites));
  EXPECT_TRUE(distinct.equal(sites.index_select(0, first_point.cpu())));
}

TEST_F(Operators, PointsAreVoxelizedWhereTheyAre) {
  const auto all_ways = [](const Tensor& points) {
    const Grid grid{{1, 1, 2}, {0, 0, 0, 4, 3, 4}};
    const auto [cells, first_point, of_point] = Quantize(points, grid.voxel_size);
    std::vector results = {cells, first_point, of_point};
    for (const Voxelization& each : {Voxelize(points, grid, 2, 9), VoxelizeMean(points, grid)})
      results.insert(results.end(), {each.values, each.cells, each.counts, each.voxel_of_point});
    return results;
  };
  for (const Tensor& points :
       {at::rand({60, 4}) * 5, at::rand({3, 40}, at::kDouble).t() * 5, at::rand({0, 3})}) {
    ExpectEqual(all_ways(points.to(gpu_)), all_ways(points));
  }
}

TEST_F(Operators, AGraphIsSampledWhereItIs) {
  const Tensor offsets = at::arange(0, 121, 4);
  const Tensor neighbors = at::randint(30, {120}, at::kLong);
  const Tensor seeds = at::tensor({7, 2, 29});
  const GraphSampler on_gpu(offsets.to(gpu_), neighbors.to(gpu_));
  const Neighborhood actual = on_gpu.Sample(seeds.to(gpu_), {3, 2}, 5);
  const Neighborhood expected = GraphSampler(offsets, neighbors).Sample(seeds, {3, 2}, 5);
  ExpectEqual({actual.nodes, actual.sources, actual.offsets},
              {expected.nodes, expected.sources, expected.offsets});
  EXPECT_EQ(actual.within_hops, expected.within_hops);
  EXPECT_THAT(expected.edges_within_hops, testing::ElementsAre(0, 9, expected.sources.numel()));
  EXPECT_EQ(actual.edges_within_hops, expected.edges_within_hops);
  EXPECT_THAT([&] { on_gpu.Sample(seeds, {3}, 5); },
              ThrowsMessage<c10::Error>(HasSubstr("on one device")));
}

TEST_F(Operators, ADeviceWithoutKernelsIsNamed) {
  const Tensor meta = at::empty({1, 4}, at::kMeta);
  EXPECT_THAT([&] { SparseTensor(meta, meta.to(at::kInt)); },
              ThrowsMessage<c10::Error>(HasSubstr("no kernels for meta")));
}

TEST_F(Operators, TheHostCannotReadOrMixInAGpusTensor) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const Tensor ones = at::ones({2}, gpu_);
  EXPECT_THROW(ones + at::ones({2}), c10::Error);
  const volatile float* values = ones.data_ptr<float>();
  EXPECT_DEATH(std::exit(values[0] != 1), "");
}

}  // namespace
}  // namespace shardline::ops
