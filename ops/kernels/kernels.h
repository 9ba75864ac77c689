// What the operators need of a device. A front checks arguments and allocates the results whose
// size it knows; the kernels fill them. All views are on that device.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "ops/batch_norm/batch_norm.h"
#include "ops/boundary_matching/boundary_matching.h"
#include "ops/embedding/embedding.h"
#include "ops/kernels/view.h"
#include "ops/optimizer/tasks.h"
#include "ops/segment/segment.h"
#include "ops/sparse/site_set.h"
#include "ops/voxelize/voxelize.h"
#include "ops/workers.h"

namespace shardline {

// As Segments.
struct SegmentViews {
  Segments Over(int64_t channels) const {
    return {offsets.Values<int64_t>(), sources.Values<int64_t>(), channels};
  }

  View sources;
  View offsets;
};

// `logits` and `targets` are [images, maps, height, width], and `selected` has no axis of maps.
// `sums` is [images, maps, 2] of float64, to hold each map's DiceSums.
struct DiceViews {
  View logits;
  View targets;
  View selected;
  View sums;
};

// As Subgraph.
struct SubgraphViews {
  View nodes;
  View sources;
  View offsets;
  std::vector<int64_t> within_hops;
  // The first edges_within_hops[h] sources are those of the first h hops.
  std::vector<int64_t> edges_within_hops;
};

// Thread-safe. Bad input gives a status, but a failure of the device throws.
class Kernels {
 public:
  using In = const View&;
  // From [videos, width, channels] to [videos, rows, channels].
  using Multiplier = std::function<void(In input, In output)>;
  // `seeds` are int64. One call at a time.
  using Sampler = std::function<absl::StatusOr<SubgraphViews>(
      In seeds, std::span<const int> fanouts, uint64_t key)>;

  virtual ~Kernels() = default;

  // A GPU is not waited for. It stops on a mistake instead.
  virtual absl::Status Validate(const SegmentViews& segments, int64_t input_rows) const = 0;
  // The maximum if there are `winners`, and otherwise the mean.
  virtual void Reduce(const SegmentViews& segments, In input, In output, In winners) const = 0;
  virtual void ReduceBackward(const SegmentViews& segments, In output_gradient, In winners,
                              In input_gradient) const = 0;

  // As in ops/embedding/embedding.h. A GPU stops on bad offsets.
  virtual absl::Status FindDistinct(const Lookup& lookup, const LookupArrays& arrays, In ids,
                                    In distinct) const = 0;
  virtual void Pool(const Lookup& lookup, const LookupArrays& arrays, In rows, In output) const = 0;
  virtual void SumGradients(const Lookup& lookup, const LookupArrays& arrays, In output_gradient,
                            In row_gradients) const = 0;

  virtual void SelectHardExamples(In logits, In text, In mask, In selected) const = 0;
  virtual void SumDice(const DiceViews& dice) const = 0;
  virtual void DiceBackward(const DiceViews& dice, In scales, In gradient) const = 0;

  virtual Multiplier Prepare(SparseMatrix matrix, Element element) const = 0;

  // `sites` is [rows, 4] of int32.
  virtual absl::StatusOr<MergedSites> MergeSites(In sites, const Lattice& lattice,
                                                 Repeats repeats) const = 0;
  // For each row that `routes` leads to, those that feed it, by offset.
  virtual SegmentViews Feeders(const Routes& routes) const = 0;

  // As SparseConvolution, and on a GPU also as cuda::ImplicitGemm. `weight` and its gradient are
  // [offsets, in_channels, out_channels].
  virtual void Convolve(const KernelMap& map, ConvolutionOptions options, In input, In weight,
                        In output) const = 0;
  virtual void InputGradient(const KernelMap& map, ConvolutionOptions options, In output_gradient,
                             In weight, In input_gradient) const = 0;
  virtual void WeightGradient(const KernelMap& map, ConvolutionOptions options, In input,
                              In output_gradient, In weight_gradient) const = 0;

  // As in ops/batch_norm/batch_norm.h.
  virtual void SumMoments(In input, In sums) const = 0;
  virtual void Normalize(const Norm& norm, const NormForward& pass) const = 0;
  virtual void SumNormGradients(const Norm& norm, In output_gradient, In sums) const = 0;
  virtual void NormalizeBackward(const Norm& norm, const NormBackward& pass) const = 0;

  // These two return vectors, in the order of the members of Voxels and of Quantized. With no
  // `caps`, the values are means.
  virtual absl::StatusOr<std::array<View, 4>> Voxelize(In points, std::array<double, 3> voxel_size,
                                                       std::array<double, 6> range,
                                                       const VoxelCaps* caps) const = 0;
  virtual absl::StatusOr<std::array<View, 3>> Quantize(In points,
                                                       std::array<double, 3> voxel_size) const = 0;

  // `offsets` of int64 and `neighbors` of int32 must outlive the result.
  virtual Sampler PrepareSampler(In offsets, In neighbors) const = 0;

  // Each is one launch. The tasks and their summaries are on the device too.
  virtual void Update(std::span<const UpdateTask> tasks) const = 0;
  virtual void Copy(std::span<const CopyTask> tasks, Summary* summaries) const = 0;
};

// The matching matrix of `shape`, or its transpose, times each video's rows. The kernels must live
// as long as the process, and `gpu` is the number of the device that they now use.
absl::Status MultiplyByMatching(const Kernels& kernels, int gpu, const MatchingShape& shape,
                                bool transposed, const View& input, const View& output);

// `threads` gives those that a call may use.
std::unique_ptr<Kernels> MakeCpuKernels(Workers (*threads)());

}  // namespace shardline
