// Shares out the CPU's kernels among LibTorch's threads.

#include <ATen/Dispatch.h>
#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <atomic>
#include <numeric>
#include <vector>

#include "common/huge_pages.h"
#include "ops/dice/dice.h"
#include "ops/neighbor_sampler/neighbor_sampler.h"
#include "ops/optimizer/optimizer.h"
#include "ops/sparse/convolution.h"
#include "ops/torch/kernels.h"
#include "ops/torch/support.h"
#include "ops/voxelize/quantize.h"

namespace shardline::ops {
namespace {

// Fewer would not repay waking a thread.
constexpr int64_t kFloatsPerThread = 32 << 10;

// Tasks differ in size, so each thread takes the next one instead of a fixed share.
Workers TorchWorkers() {
  const auto run = [](int64_t count, Workers::Task task) {
    std::atomic<int64_t> next = 0;
    at::parallel_for(0, count, 1, [&](int64_t, int64_t) {
      for (int64_t i = next++; i < count; i = next++) task(i);
    });
  };
  return {at::get_num_threads(), run};
}

template <typename Kernel>
void ForRows(const at::Tensor& output, Kernel kernel) {
  const int64_t grain = kFloatsPerThread / std::max<int64_t>(output.size(1), 1) + 1;
  at::parallel_for(0, output.size(0), grain,
                   [&](int64_t begin, int64_t end) { kernel(Range{begin, end}); });
}

// The last two dimensions, at an index over all the others.
template <typename T>
std::span<T> Map(const at::Tensor& maps, int64_t index) {
  const size_t pixels = maps.size(-2) * maps.size(-1);
  return {Data<T>(maps) + index * pixels, pixels};
}

// A large result is fresh memory, which huge pages bring in with one fault for each 512 small ones.
void AskForHugePages(const at::Tensor& result) {
  shardline::AskForHugePages(Data<char>(result), result.nbytes());
}

template <typename T>
SparseConvolution<T> Layer(const KernelMap& map, const at::Tensor& weight) {
  return {map, weight.size(1), weight.size(2), TorchWorkers()};
}

// A vector over the values of `list`, which `owner` keeps alive.
template <typename List>
at::Tensor Vector(const List& list, std::shared_ptr<void> owner) {
  return Borrow(list.data(), {std::ssize(list)}, std::move(owner));
}

at::Tensor Vector(std::span<const std::array<int32_t, 3>> cells, std::shared_ptr<void> owner) {
  return Vector(std::span(reinterpret_cast<const int32_t*>(cells.data()), 3 * cells.size()),
                std::move(owner));
}

template <typename T>
absl::StatusOr<Voxelization> VoxelizeAs(const at::Tensor& input, const Grid& shape,
                                        const VoxelCaps* caps) {
  ASSIGN_OR_RETURN(const auto grid, VoxelGrid<T>::Create(shape.voxel_size, shape.range));
  const auto owner = std::make_shared<Voxelizer<T>>(grid);
  const Points<T> points{Values<T>(input), input.size(1)};
  ASSIGN_OR_RETURN(const Voxels<T> found,
                   caps != nullptr ? owner->Capped(points, *caps) : owner->Mean(points));
  return Voxelization{Vector(found.values, owner), Vector(found.cells, owner),
                      Vector(found.counts, owner), Vector(found.voxel_of_point, owner)};
}

// A few pieces take less time than it does to wake a thread.
template <typename Tasks, typename Body>
void ForPieces(const Tasks& tasks, Body body) {
  constexpr int64_t kFewestForThreads = 16;
  (std::ssize(tasks) < kFewestForThreads ? Workers() : TorchWorkers()).run(std::ssize(tasks), body);
}

class Cpu : public Kernels {
 public:
  void Update(std::span<const UpdateTask> tasks) const override {
    ForPieces(tasks, [&](size_t i) { shardline::Update(tasks[i]); });
  }

  void Copy(std::span<const CopyTask> tasks, Summary* summaries) const override {
    ForPieces(tasks, [&](size_t i) { summaries[i] = shardline::Copy(tasks[i]); });
  }

  absl::Status Validate(const SegmentTensors& segments, int64_t input_rows) const override {
    return segments.View(0).Validate(input_rows);
  }

  void Reduce(const SegmentTensors& tensors, Tensor input, Tensor output,
              Tensor winners) const override {
    const Segments segments = tensors.View(input.size(1));
    AT_DISPATCH_FLOATING_TYPES(input.scalar_type(), "segments", [&] {
      using T = scalar_t;
      ForRows(output, [&](Range rows) {
        if (!winners.defined()) return SegmentMean(segments, Data<T>(input), rows, Data<T>(output));
        SegmentMax(segments, Data<T>(input), rows, Data<T>(output), Data<Winner<T>>(winners));
      });
    });
  }

  void ReduceBackward(const SegmentTensors& tensors, Tensor output_gradient, Tensor winners,
                      Tensor input_gradient) const override {
    const Segments segments = tensors.View(output_gradient.size(1));
    AT_DISPATCH_FLOATING_TYPES(output_gradient.scalar_type(), "segments", [&] {
      const auto* in = Data<scalar_t>(output_gradient);
      auto* out = Data<scalar_t>(input_gradient);
      ForRows(input_gradient, [&](Range rows) {
        if (!winners.defined()) return SegmentMeanBackward(segments, in, rows, out);
        SegmentMaxBackward(segments, in, Data<Winner<scalar_t>>(winners), rows, out);
      });
    });
  }

  void SelectHardExamples(Tensor logits, Tensor text, Tensor mask, Tensor selected) const override {
    AT_DISPATCH_FLOATING_TYPES(logits.scalar_type(), "select_hard_examples", [&] {
      using T = const scalar_t;
      TorchWorkers().run(logits.size(0), [&](int64_t i) {
        shardline::SelectHardExamples(Map<T>(logits, i), Map<T>(text, i), Map<T>(mask, i),
                                      Map<bool>(selected, i));
      });
    });
  }

  void SumDice(const DiceTensors& dice) const override {
    const int64_t maps = dice.logits.size(1);
    AT_DISPATCH_FLOATING_TYPES(dice.logits.scalar_type(), "dice", [&] {
      using T = const scalar_t;
      TorchWorkers().run(dice.logits.size(0) * maps, [&](int64_t i) {
        Data<DiceSums>(dice.sums)[i] =
            shardline::SumDice(Map<T>(dice.logits, i), Map<T>(dice.targets, i),
                               Map<const bool>(dice.selected, i / maps));
      });
    });
  }

  void DiceBackward(const DiceTensors& dice, Tensor scales, Tensor gradient) const override {
    const int64_t maps = dice.logits.size(1);
    AT_DISPATCH_FLOATING_TYPES(dice.logits.scalar_type(), "dice", [&] {
      using T = const scalar_t;
      TorchWorkers().run(scales.numel(), [&](int64_t i) {
        shardline::DiceBackward(Map<T>(dice.logits, i), Map<T>(dice.targets, i),
                                Map<const bool>(dice.selected, i / maps),
                                Data<DiceSums>(dice.sums)[i], Data<T>(scales)[i],
                                Map<scalar_t>(gradient, i));
      });
    });
  }

  Multiplier Prepare(const SparseMatrix& matrix, at::ScalarType) const override {
    return [&matrix](Tensor input, Tensor output) {
      const int64_t channels = input.size(2);
      const int64_t blocks = (channels + kMatchingBlock - 1) / kMatchingBlock;
      AT_DISPATCH_FLOATING_TYPES(input.scalar_type(), "boundary_match", [&] {
        TorchWorkers().run(input.size(0) * blocks, [&](int64_t task) {
          const int64_t video = task / blocks;
          MultiplyBlock(matrix, Data<scalar_t>(input) + video * matrix.width * channels, channels,
                        task % blocks, Data<scalar_t>(output) + video * matrix.rows() * channels);
        });
      });
    };
  }

  SiteSet::Result MakeSiteSet(Tensor sites, const Lattice& lattice) const override {
    return shardline::MakeSiteSet(std::span(Data<Site>(sites), sites.size(0)), lattice,
                                  TorchWorkers());
  }

  SegmentTensors Feeders(const Routes& routes) const override {
    const auto& by_offset = PairRoutes::Of(routes).by_offset;
    const at::Tensor offsets = at::zeros({routes.to_rows + 1}, at::kLong);
    int64_t* const starts = Data<int64_t>(offsets);
    for (const auto& pairs : by_offset) {
      for (int32_t to : pairs->to) ++starts[to + 1];
    }
    std::partial_sum(starts, starts + routes.to_rows + 1, starts);
    const at::Tensor sources = at::empty({starts[routes.to_rows]}, at::kLong);
    int64_t* const rows = Data<int64_t>(sources);
    std::vector<int64_t> next(starts, starts + routes.to_rows);
    for (const auto& pairs : by_offset) {
      for (size_t i = 0; i < pairs->to.size(); ++i) rows[next[pairs->to[i]]++] = pairs->from[i];
    }
    return {sources, offsets};
  }

  void Convolve(const KernelMap& map, Tensor input, Tensor weight, Tensor output) const override {
    AskForHugePages(output);
    AT_DISPATCH_FLOATING_TYPES(weight.scalar_type(), "sparse convolution", [&] {
      using T = scalar_t;
      Layer<T>(map, weight).Forward(Data<T>(input), Data<T>(weight), Data<T>(output));
    });
  }

  void InputGradient(const KernelMap& map, Tensor output_gradient, Tensor weight,
                     Tensor input_gradient) const override {
    AskForHugePages(input_gradient);
    AT_DISPATCH_FLOATING_TYPES(weight.scalar_type(), "sparse convolution", [&] {
      using T = scalar_t;
      Layer<T>(map, weight)
          .InputGradient(Data<T>(output_gradient), Data<T>(weight), Data<T>(input_gradient));
    });
  }

  void WeightGradient(const KernelMap& map, Tensor input, Tensor output_gradient,
                      Tensor weight_gradient) const override {
    AT_DISPATCH_FLOATING_TYPES(input.scalar_type(), "sparse convolution", [&] {
      using T = scalar_t;
      Layer<T>(map, weight_gradient)
          .WeightGradient(Data<T>(input), Data<T>(output_gradient), Data<T>(weight_gradient));
    });
  }

  absl::StatusOr<Voxelization> Voxelize(Tensor input, const Grid& shape,
                                        const VoxelCaps* caps) const override {
    return AT_DISPATCH_FLOATING_TYPES(input.scalar_type(), "voxelize",
                                      [&] { return VoxelizeAs<scalar_t>(input, shape, caps); });
  }

  absl::StatusOr<Quantization> Quantize(Tensor input, std::array<double, 3> size) const override {
    const auto owner = std::make_shared<Quantizer>();
    const auto found = AT_DISPATCH_FLOATING_TYPES(input.scalar_type(), "quantize", [&] {
      return owner->Quantize(Points<scalar_t>{Values<scalar_t>(input), input.size(1)}, size);
    });
    RETURN_IF_ERROR(found.status());
    return Quantization{Vector(found->cells, owner), Vector(found->first_point, owner),
                        Vector(found->voxel_of_point, owner)};
  }

  Sampler PrepareSampler(Tensor offsets, Tensor neighbors) const override {
    return [sampler = NeighborSampler({Values<int64_t>(offsets), Values<int32_t>(neighbors)})](
               Tensor seeds, std::span<const int> fanouts,
               uint64_t key) mutable -> absl::StatusOr<Neighborhood> {
      const auto found = std::make_shared<Subgraph>();
      ASSIGN_OR_RETURN(*found, sampler.Sample(Values<int64_t>(seeds), fanouts, key));
      return Neighborhood{Vector(found->nodes, found), Vector(found->sources, found),
                          Vector(found->offsets, found), found->within_hops};
    };
  }
};

}  // namespace

const Kernels& CpuKernels() {
  static const Cpu kernels;
  return kernels;
}

}  // namespace shardline::ops
