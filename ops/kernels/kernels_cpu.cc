// Shares out the CPU's kernels among a front's threads.

#include <algorithm>
#include <numeric>
#include <vector>

#include "common/huge_pages.h"
#include "common/status.h"
#include "ops/dice/dice.h"
#include "ops/kernels/kernels.h"
#include "ops/neighbor_sampler/neighbor_sampler.h"
#include "ops/optimizer/optimizer.h"
#include "ops/sparse/convolution.h"
#include "ops/voxelize/quantize.h"

namespace shardline {
namespace {

// Fewer would not repay waking a thread.
constexpr int64_t kFloatsPerThread = 32 << 10;
// So that the others can make up for a thread that shares its core with a data loader.
constexpr int64_t kSharesPerThread = 16;

// The last two dimensions, at an index over all the others.
template <typename T>
std::span<T> Map(const View& maps, int64_t index) {
  const size_t pixels = maps.shape.rbegin()[1] * maps.shape.back();
  return {maps.As<T>() + index * pixels, pixels};
}

// A large result is fresh memory, which huge pages bring in with one fault for each 512 small ones.
template <typename T>
T* InHugePages(const View& result) {
  AskForHugePages(result.data, result.size() * sizeof(T));
  return result.As<T>();
}

// A vector over the values of `list`, which `owner` keeps alive.
template <typename List>
View Vector(const List& list, std::shared_ptr<void> owner) {
  return View::Of(std::span(list), std::move(owner));
}

View Vector(std::span<const std::array<int32_t, 3>> cells, std::shared_ptr<void> owner) {
  return Vector(std::span(reinterpret_cast<const int32_t*>(cells.data()), 3 * cells.size()),
                std::move(owner));
}

template <typename T>
absl::StatusOr<std::array<View, 4>> VoxelizeAs(const View& input, std::array<double, 3> size,
                                               std::array<double, 6> range, const VoxelCaps* caps) {
  ASSIGN_OR_RETURN(const auto grid, VoxelGrid<T>::Create(size, range));
  const auto owner = std::make_shared<Voxelizer<T>>(grid);
  const Points<T> points{input.Values<T>(), input.shape[1]};
  ASSIGN_OR_RETURN(const Voxels<T> found,
                   caps != nullptr ? owner->Capped(points, *caps) : owner->Mean(points));
  return std::array{Vector(found.values, owner), Vector(found.cells, owner),
                    Vector(found.counts, owner), Vector(found.voxel_of_point, owner)};
}

class Cpu : public Kernels {
 public:
  explicit Cpu(Workers (*threads)()) : threads_(threads) {}

  void Update(std::span<const UpdateTask> tasks) const override {
    ForPieces(tasks, [&](size_t i) { shardline::Update(tasks[i]); });
  }

  void Copy(std::span<const CopyTask> tasks, Summary* summaries) const override {
    ForPieces(tasks, [&](size_t i) { summaries[i] = shardline::Copy(tasks[i]); });
  }

  absl::Status Validate(const SegmentViews& segments, int64_t input_rows) const override {
    return segments.Over(0).Validate(input_rows);
  }

  void Reduce(const SegmentViews& views, In input, In output, In winners) const override {
    const Segments segments = views.Over(input.shape[1]);
    WithFloat(input.element, [&]<typename T>() {
      ForRows(output, kSharesPerThread, [&](Range rows) {
        if (winners.data == nullptr)
          return SegmentMean(segments, input.As<T>(), rows, output.As<T>());
        SegmentMax(segments, input.As<T>(), rows, output.As<T>(), winners.As<Winner<T>>());
      });
    });
  }

  void ReduceBackward(const SegmentViews& views, In output_gradient, In winners,
                      In input_gradient) const override {
    const Segments segments = views.Over(output_gradient.shape[1]);
    WithFloat(output_gradient.element, [&]<typename T>() {
      const auto* in = output_gradient.As<T>();
      auto* out = input_gradient.As<T>();
      // Each share scans all the sources.
      ForRows(input_gradient, /*shares_per_thread=*/1, [&](Range rows) {
        if (winners.data == nullptr) return SegmentMeanBackward(segments, in, rows, out);
        SegmentMaxBackward(segments, in, winners.As<Winner<T>>(), rows, out);
      });
    });
  }

  absl::Status FindDistinct(const Lookup& lookup, const LookupArrays& arrays, In ids,
                            In distinct) const override {
    return shardline::FindDistinct(lookup, arrays, ids.As<uint64_t>(), distinct.As<int64_t>(),
                                   threads_());
  }

  void Pool(const Lookup& lookup, const LookupArrays& arrays, In rows, In output) const override {
    shardline::Pool(lookup, arrays, rows.As<float>(), output.As<float>(), threads_());
  }

  void SumGradients(const Lookup& lookup, const LookupArrays& arrays, In output_gradient,
                    In row_gradients) const override {
    shardline::SumGradients(lookup, arrays, output_gradient.As<float>(), row_gradients.As<float>(),
                            threads_());
  }

  void SelectHardExamples(In logits, In text, In mask, In selected) const override {
    WithFloat(logits.element, [&]<typename T>() {
      threads_().run(logits.shape[0], [&](int64_t i) {
        shardline::SelectHardExamples(Map<const T>(logits, i), Map<const T>(text, i),
                                      Map<const T>(mask, i), Map<bool>(selected, i));
      });
    });
  }

  void SumDice(const DiceViews& dice) const override {
    const int64_t maps = dice.logits.shape[1];
    WithFloat(dice.logits.element, [&]<typename T>() {
      threads_().run(dice.logits.shape[0] * maps, [&](int64_t i) {
        dice.sums.As<DiceSums>()[i] =
            shardline::SumDice(Map<const T>(dice.logits, i), Map<const T>(dice.targets, i),
                               Map<const bool>(dice.selected, i / maps));
      });
    });
  }

  void DiceBackward(const DiceViews& dice, In scales, In gradient) const override {
    const int64_t maps = dice.logits.shape[1];
    WithFloat(dice.logits.element, [&]<typename T>() {
      threads_().run(scales.size(), [&](int64_t i) {
        shardline::DiceBackward(Map<const T>(dice.logits, i), Map<const T>(dice.targets, i),
                                Map<const bool>(dice.selected, i / maps),
                                dice.sums.As<DiceSums>()[i], scales.As<T>()[i],
                                Map<T>(gradient, i));
      });
    });
  }

  Multiplier Prepare(SparseMatrix matrix, Element) const override {
    return [this, matrix = std::move(matrix)](In input, In output) {
      const int64_t channels = input.shape[2];
      const int64_t blocks = (channels + kMatchingBlock - 1) / kMatchingBlock;
      WithFloat(input.element, [&]<typename T>() {
        threads_().run(input.shape[0] * blocks, [&](int64_t task) {
          const int64_t video = task / blocks;
          MultiplyBlock(matrix, input.As<T>() + video * matrix.width * channels, channels,
                        task % blocks, output.As<T>() + video * matrix.rows() * channels);
        });
      });
    };
  }

  absl::StatusOr<MergedSites> MergeSites(In sites, const Lattice& lattice,
                                         Repeats repeats) const override {
    return shardline::MergeSites(std::span(sites.As<Site>(), sites.shape[0]), lattice, repeats,
                                 threads_());
  }

  SegmentViews Feeders(const Routes& routes) const override {
    const auto& by_offset = PairRoutes::Of(routes).by_offset;
    const auto offsets = std::make_shared<std::vector<int64_t>>(routes.to_rows + 1);
    int64_t* const starts = offsets->data();
    for (const auto& pairs : by_offset) {
      for (int32_t to : pairs->to) ++starts[to + 1];
    }
    std::partial_sum(starts, starts + routes.to_rows + 1, starts);
    const auto sources = std::make_shared<std::vector<int64_t>>(starts[routes.to_rows]);
    int64_t* const rows = sources->data();
    std::vector<int64_t> next(starts, starts + routes.to_rows);
    for (const auto& pairs : by_offset) {
      for (size_t i = 0; i < pairs->to.size(); ++i) rows[next[pairs->to[i]]++] = pairs->from[i];
    }
    return {Vector(*sources, sources), Vector(*offsets, offsets)};
  }

  void Convolve(const KernelMap& map, ConvolutionOptions, In input, In weight,
                In output) const override {
    WithFloat(weight.element, [&]<typename T>() {
      Layer<T>(map, weight).Forward(input.As<T>(), weight.As<T>(), InHugePages<T>(output));
    });
  }

  void InputGradient(const KernelMap& map, ConvolutionOptions, In output_gradient, In weight,
                     In input_gradient) const override {
    WithFloat(weight.element, [&]<typename T>() {
      Layer<T>(map, weight)
          .InputGradient(output_gradient.As<T>(), weight.As<T>(), InHugePages<T>(input_gradient));
    });
  }

  void WeightGradient(const KernelMap& map, ConvolutionOptions, In input, In output_gradient,
                      In weight_gradient) const override {
    WithFloat(input.element, [&]<typename T>() {
      Layer<T>(map, weight_gradient)
          .WeightGradient(input.As<T>(), output_gradient.As<T>(), weight_gradient.As<T>());
    });
  }

  void SumMoments(In input, In sums) const override {
    shardline::SumMoments(input, sums, threads_());
  }
  void Normalize(const Norm& norm, const NormForward& pass) const override {
    shardline::Normalize(norm, pass, threads_());
  }
  void SumNormGradients(const Norm& norm, In output_gradient, In sums) const override {
    shardline::SumNormGradients(norm, output_gradient, sums, threads_());
  }
  void NormalizeBackward(const Norm& norm, const NormBackward& pass) const override {
    shardline::NormalizeBackward(norm, pass, threads_());
  }

  absl::StatusOr<std::array<View, 4>> Voxelize(In input, std::array<double, 3> size,
                                               std::array<double, 6> range,
                                               const VoxelCaps* caps) const override {
    return WithFloat(input.element,
                     [&]<typename T>() { return VoxelizeAs<T>(input, size, range, caps); });
  }

  absl::StatusOr<std::array<View, 3>> Quantize(In input,
                                               std::array<double, 3> size) const override {
    const auto owner = std::make_shared<Quantizer>();
    const auto found = WithFloat(input.element, [&]<typename T>() {
      return owner->Quantize(Points<T>{input.Values<T>(), input.shape[1]}, size);
    });
    RETURN_IF_ERROR(found.status());
    return std::array{Vector(found->cells, owner), Vector(found->first_point, owner),
                      Vector(found->voxel_of_point, owner)};
  }

  Sampler PrepareSampler(In offsets, In neighbors) const override {
    return [sampler = NeighborSampler({offsets.Values<int64_t>(), neighbors.Values<int32_t>()})](
               In seeds, std::span<const int> fanouts,
               uint64_t key) mutable -> absl::StatusOr<SubgraphViews> {
      const auto found = std::make_shared<Subgraph>();
      ASSIGN_OR_RETURN(*found, sampler.Sample(seeds.Values<int64_t>(), fanouts, key));
      return SubgraphViews{Vector(found->nodes, found), Vector(found->sources, found),
                           Vector(found->offsets, found), found->within_hops,
                           found->EdgesWithinHops()};
    };
  }

 private:
  template <typename T>
  SparseConvolution<T> Layer(const KernelMap& map, In weight) const {
    return {map, weight.shape[1], weight.shape[2], threads_()};
  }

  template <typename Kernel>
  void ForRows(In output, int64_t shares_per_thread, Kernel kernel) const {
    const Workers workers = threads_();
    const int64_t rows = output.shape[0];
    const int64_t shares = std::clamp<int64_t>(output.size() / kFloatsPerThread, 1,
                                               shares_per_thread * workers.threads);
    (shares == 1 ? Workers() : workers).run(shares, [&](int64_t i) {
      kernel(Range{rows * i / shares, rows * (i + 1) / shares});
    });
  }

  // A few pieces take less time than it does to wake a thread.
  template <typename Tasks, typename Body>
  void ForPieces(const Tasks& tasks, Body body) const {
    constexpr int64_t kFewestForThreads = 16;
    (std::ssize(tasks) < kFewestForThreads ? Workers() : threads_()).run(std::ssize(tasks), body);
  }

  Workers (*const threads_)();
};

}  // namespace

std::unique_ptr<Kernels> MakeCpuKernels(Workers (*threads)()) {
  return std::make_unique<Cpu>(threads);
}

}  // namespace shardline
