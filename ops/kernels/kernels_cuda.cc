#include "ops/kernels/kernels_cuda.h"

#include "common/status.h"
#include "ops/batch_norm/batch_norm_cuda.h"
#include "ops/boundary_matching/boundary_matching_cuda.h"
#include "ops/dice/dice_cuda.h"
#include "ops/embedding/embedding_cuda.h"
#include "ops/neighbor_sampler/neighbor_sampler_cuda.h"
#include "ops/optimizer/optimizer_cuda.h"
#include "ops/segment/segment_cuda.h"
#include "ops/sparse/convolution_cuda.h"
#include "ops/sparse/implicit_gemm/implicit_gemm.h"
#include "ops/sparse/site_set_cuda.h"
#include "ops/voxelize/quantize_cuda.h"
#include "ops/voxelize/voxelize_cuda.h"

namespace shardline {
namespace {

template <typename T>
View Vector(const cuda::Array<T>& array) {
  return View::Of(array.span(), std::make_shared<cuda::Array<T>>(array));
}

View Vector(const cuda::Array<cuda::Cell<3>>& cells) {
  return {cells.data(),
          Element::kInt32,
          {3 * cells.size()},
          std::make_shared<cuda::Array<cuda::Cell<3>>>(cells)};
}

template <typename T>
cuda::DiceBatch<T> Batch(const DiceViews& dice) {
  const auto& [logits, targets, selected, sums] = dice;
  return {logits.shape[0], logits.shape[1], logits.shape[2] * logits.shape[3],
          logits.As<T>(),  targets.As<T>(), selected.As<bool>()};
}

class Cuda : public Kernels {
 public:
  explicit Cuda(const cuda::Stream& stream) : stream_(stream) {}

  void Update(std::span<const UpdateTask> tasks) const override { cuda::Update(stream_, tasks); }
  void Copy(std::span<const CopyTask> tasks, Summary* summaries) const override {
    cuda::Copy(stream_, tasks, summaries);
  }

  absl::Status Validate(const SegmentViews& segments, int64_t input_rows) const override {
    cuda::RequireValid(stream_, segments.Over(0), input_rows);
    return absl::OkStatus();
  }

  void Reduce(const SegmentViews& views, In input, In output, In winners) const override {
    const Segments segments = views.Over(input.shape[1]);
    WithFloat(input.element, [&]<typename T>() {
      const auto* in = input.As<T>();
      auto* out = output.As<T>();
      if (winners.data == nullptr) return cuda::SegmentMean(stream_, segments, in, out);
      cuda::SegmentMax(stream_, segments, in, out, winners.As<Winner<T>>());
    });
  }

  void ReduceBackward(const SegmentViews& views, In output_gradient, In winners,
                      In input_gradient) const override {
    const Segments segments = views.Over(output_gradient.shape[1]);
    const int64_t rows = input_gradient.shape[0];
    WithFloat(output_gradient.element, [&]<typename T>() {
      const auto* in = output_gradient.As<T>();
      auto* out = input_gradient.As<T>();
      if (winners.data == nullptr)
        return cuda::SegmentMeanBackward(stream_, segments, in, rows, out);
      cuda::SegmentMaxBackward(stream_, segments, in, winners.As<Winner<T>>(), rows, out);
    });
  }

  absl::Status FindDistinct(const Lookup& lookup, const LookupArrays& arrays, In ids,
                            In distinct) const override {
    cuda::FindDistinct(stream_, lookup, arrays, ids.As<uint64_t>(), distinct.As<int64_t>());
    return absl::OkStatus();
  }

  void Pool(const Lookup& lookup, const LookupArrays& arrays, In rows, In output) const override {
    cuda::Pool(stream_, lookup, arrays, rows.As<float>(), output.As<float>());
  }

  void SumGradients(const Lookup& lookup, const LookupArrays& arrays, In output_gradient,
                    In row_gradients) const override {
    cuda::SumGradients(stream_, lookup, arrays, output_gradient.As<float>(),
                       row_gradients.As<float>());
  }

  void SelectHardExamples(In logits, In text, In mask, In selected) const override {
    WithFloat(logits.element, [&]<typename T>() {
      cuda::SelectHardExamples(stream_, logits.shape[0], logits.shape[1] * logits.shape[2],
                               logits.As<T>(), text.As<T>(), mask.As<T>(), selected.As<bool>());
    });
  }

  void SumDice(const DiceViews& dice) const override {
    WithFloat(dice.logits.element,
              [&]<typename T>() { Batch<T>(dice).Sum(stream_, dice.sums.As<DiceSums>()); });
  }

  void DiceBackward(const DiceViews& dice, In scales, In gradient) const override {
    WithFloat(dice.logits.element, [&]<typename T>() {
      Batch<T>(dice).Backward(stream_, dice.sums.As<DiceSums>(), scales.As<T>(), gradient.As<T>());
    });
  }

  Multiplier Prepare(SparseMatrix host, Element element) const override {
    return WithFloat(element, [&]<typename T>() -> Multiplier {
      const cuda::SparseMatrix<T> matrix(stream_, host);
      return [this, matrix](In input, In output) {
        matrix.Multiply(stream_, input.As<T>(), input.shape[0], input.shape[2], output.As<T>());
      };
    });
  }

  absl::StatusOr<MergedSites> MergeSites(In sites, const Lattice& lattice,
                                         Repeats repeats) const override {
    return cuda::MergeSites(stream_, std::span(sites.As<Site>(), sites.shape[0]), lattice, repeats);
  }

  SegmentViews Feeders(const Routes& routes) const override {
    const cuda::Groups groups = cuda::TableRoutes::Of(routes).Feeders(stream_);
    return {Vector(groups.members), Vector(groups.starts)};
  }

  void Convolve(const KernelMap& map, ConvolutionOptions options, In input, In weight,
                In output) const override {
    if (input.element != Element::kFloat64)
      return Gemm(map, options).Forward(input, weight, output);
    Tiled(map, weight).Forward(input.As<double>(), weight.As<double>(), output.As<double>());
  }

  void InputGradient(const KernelMap& map, ConvolutionOptions options, In output_gradient,
                     In weight, In input_gradient) const override {
    if (output_gradient.element != Element::kFloat64)
      return Gemm(map, options).InputGradient(output_gradient, weight, input_gradient);
    Tiled(map, weight)
        .InputGradient(output_gradient.As<double>(), weight.As<double>(),
                       input_gradient.As<double>());
  }

  void WeightGradient(const KernelMap& map, ConvolutionOptions options, In input,
                      In output_gradient, In weight_gradient) const override {
    if (input.element != Element::kFloat64)
      return Gemm(map, options).WeightGradient(input, output_gradient, weight_gradient);
    Tiled(map, weight_gradient)
        .WeightGradient(input.As<double>(), output_gradient.As<double>(),
                        weight_gradient.As<double>());
  }

  void SumMoments(In input, In sums) const override { cuda::SumMoments(stream_, input, sums); }
  void Normalize(const Norm& norm, const NormForward& pass) const override {
    cuda::Normalize(stream_, norm, pass);
  }
  void SumNormGradients(const Norm& norm, In output_gradient, In sums) const override {
    cuda::SumNormGradients(stream_, norm, output_gradient, sums);
  }
  void NormalizeBackward(const Norm& norm, const NormBackward& pass) const override {
    cuda::NormalizeBackward(stream_, norm, pass);
  }

  absl::StatusOr<std::array<View, 4>> Voxelize(In input, std::array<double, 3> size,
                                               std::array<double, 6> range,
                                               const VoxelCaps* caps) const override {
    return WithFloat(input.element,
                     [&]<typename T>() { return VoxelizeAs<T>(input, size, range, caps); });
  }

  absl::StatusOr<std::array<View, 3>> Quantize(In input,
                                               std::array<double, 3> size) const override {
    const auto found = WithFloat(input.element, [&]<typename T>() {
      const Points<T> points{input.Values<T>(), input.shape[1]};
      return cuda::Quantize(stream_, points, size);
    });
    RETURN_IF_ERROR(found.status());
    return std::array{Vector(found->cells), Vector(found->first_point),
                      Vector(found->voxel_of_point)};
  }

  Sampler PrepareSampler(In offsets, In neighbors) const override {
    return
        [this, graph = Adjacency{offsets.Values<int64_t>(), neighbors.Values<int32_t>()}](
            In seeds, std::span<const int> fanouts, uint64_t key) -> absl::StatusOr<SubgraphViews> {
          ASSIGN_OR_RETURN(
              const cuda::Subgraph found,
              cuda::SampleNeighbors(stream_, graph, seeds.Values<int64_t>(), fanouts, key));
          return SubgraphViews{Vector(found.nodes), Vector(found.sources), Vector(found.offsets),
                               found.within_hops, found.edges_within_hops};
        };
  }

 private:
  template <typename T>
  absl::StatusOr<std::array<View, 4>> VoxelizeAs(In input, std::array<double, 3> size,
                                                 std::array<double, 6> range,
                                                 const VoxelCaps* caps) const {
    ASSIGN_OR_RETURN(const auto grid, VoxelGrid<T>::Create(size, range));
    const Points<T> points{input.Values<T>(), input.shape[1]};
    ASSIGN_OR_RETURN(const cuda::Voxels<T> found,
                     caps != nullptr ? cuda::VoxelizeCapped(stream_, grid, points, *caps)
                                     : cuda::VoxelizeMean(stream_, grid, points));
    return std::array{Vector(found.values), Vector(found.cells), Vector(found.counts),
                      Vector(found.voxel_of_point)};
  }

  cuda::ImplicitGemm Gemm(const KernelMap& map, ConvolutionOptions options) const {
    return {stream_, map, options};
  }

  cuda::TiledConvolution<double> Tiled(const KernelMap& map, In weight) const {
    return {stream_, map, weight.shape[1], weight.shape[2]};
  }

  const cuda::Stream& stream_;
};

}  // namespace

std::unique_ptr<Kernels> MakeCudaKernels(const cuda::Stream& stream) {
  return std::make_unique<Cuda>(stream);
}

}  // namespace shardline
