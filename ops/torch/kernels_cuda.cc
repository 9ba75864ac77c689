#include "ops/torch/kernels_cuda.h"

#include <ATen/Dispatch.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>

#include "ops/boundary_matching/boundary_matching_cuda.h"
#include "ops/dice/dice_cuda.h"
#include "ops/neighbor_sampler/neighbor_sampler_cuda.h"
#include "ops/optimizer/optimizer_cuda.h"
#include "ops/segment/segment_cuda.h"
#include "ops/sparse/convolution_cuda.h"
#include "ops/torch/kernels.h"
#include "ops/torch/stream_order.h"
#include "ops/torch/support.h"
#include "ops/voxelize/gpu_voxelizer.h"
#include "ops/voxelize/quantize_cuda.h"
#include "ops/voxelize/voxelize_cuda.h"

namespace shardline::ops {
namespace {

// Up to this width, gathered rows and their products would cost more to store than the tiled
// kernel spends on rows that have no neighbour. An estimate: it has not been timed on a GPU.
constexpr int64_t kMostTiledChannels = 64;

bool IsTiled(const at::Tensor& weight) {
  return !c10::isReducedFloatingType(weight.scalar_type()) &&
         std::max(weight.size(1), weight.size(2)) <= kMostTiledChannels;
}

// LibTorch's current stream on the current device.
class TorchStream : public cuda::Stream {
 public:
  TorchStream(c10::DeviceType type, void* (*current)()) : type_(type), current_(current) {}

  void* handle() const override {
    order_->Enter(c10::impl::VirtualGuardImpl(type_).getStream(device()));
    return current_();
  }

  // Shares the memory of `array`.
  template <typename T>
  at::Tensor ToTensor(const cuda::Array<T>& array) const {
    return at::from_blob(array.data(), {array.size()}, [array](void*) {}, Options<T>(), device());
  }
  at::Tensor ToTensor(const cuda::Array<cuda::Cell<3>>& cells) const {
    return at::from_blob(
        cells.data(), {3 * cells.size()}, [cells](void*) {}, Options<int32_t>(), device());
  }

 private:
  at::Device device() const { return c10::impl::VirtualGuardImpl(type_).getDevice(); }

  template <typename T>
  at::TensorOptions Options() const {
    return at::device(device()).dtype(c10::CppTypeToScalarType<T>::value);
  }

  std::shared_ptr<void> AllocateBytes(size_t bytes) const override {
    const at::Tensor owner = at::empty({static_cast<int64_t>(bytes)}, Options<uint8_t>());
    return {owner.data_ptr(), [owner, order = order_](void*) { order->Release(owner); }};
  }

  c10::DeviceType type_;
  void* (*current_)();
  std::shared_ptr<StreamOrder> order_ = std::make_shared<StreamOrder>();
};

template <typename T>
cuda::DiceBatch<T> Batch(const DiceTensors& dice) {
  const auto& [logits, targets, selected, sums] = dice;
  return {logits.size(0),  logits.size(1),   logits.size(2) * logits.size(3),
          Data<T>(logits), Data<T>(targets), Data<bool>(selected)};
}

class Cuda : public Kernels {
 public:
  Cuda(c10::DeviceType type, void* (*current_stream)()) : stream_(type, current_stream) {}

  GpuVoxelizers Voxelizers() const { return MakeGpuVoxelizers(stream_); }

  void Update(std::span<const UpdateTask> tasks) const override { cuda::Update(stream_, tasks); }
  void Copy(std::span<const CopyTask> tasks, Summary* summaries) const override {
    cuda::Copy(stream_, tasks, summaries);
  }

  absl::Status Validate(const SegmentTensors& segments, int64_t input_rows) const override {
    cuda::RequireValid(stream_, segments.View(0), input_rows);
    return absl::OkStatus();
  }

  void Reduce(const SegmentTensors& tensors, Tensor input, Tensor output,
              Tensor winners) const override {
    const Segments segments = tensors.View(input.size(1));
    AT_DISPATCH_FLOATING_TYPES(input.scalar_type(), "segments", [&] {
      const auto* in = Data<scalar_t>(input);
      auto* out = Data<scalar_t>(output);
      if (!winners.defined()) return cuda::SegmentMean(stream_, segments, in, out);
      cuda::SegmentMax(stream_, segments, in, out, Data<Winner<scalar_t>>(winners));
    });
  }

  void ReduceBackward(const SegmentTensors& tensors, Tensor output_gradient, Tensor winners,
                      Tensor input_gradient) const override {
    const Segments segments = tensors.View(output_gradient.size(1));
    const int64_t rows = input_gradient.size(0);
    AT_DISPATCH_FLOATING_TYPES(output_gradient.scalar_type(), "segments", [&] {
      const auto* in = Data<scalar_t>(output_gradient);
      auto* out = Data<scalar_t>(input_gradient);
      if (!winners.defined()) return cuda::SegmentMeanBackward(stream_, segments, in, rows, out);
      cuda::SegmentMaxBackward(stream_, segments, in, Data<Winner<scalar_t>>(winners), rows, out);
    });
  }

  void SelectHardExamples(Tensor logits, Tensor text, Tensor mask, Tensor selected) const override {
    AT_DISPATCH_FLOATING_TYPES(logits.scalar_type(), "select_hard_examples", [&] {
      using T = scalar_t;
      cuda::SelectHardExamples(stream_, logits.size(0), logits.size(1) * logits.size(2),
                               Data<T>(logits), Data<T>(text), Data<T>(mask), Data<bool>(selected));
    });
  }

  void SumDice(const DiceTensors& dice) const override {
    AT_DISPATCH_FLOATING_TYPES(dice.logits.scalar_type(), "dice", [&] {
      Batch<scalar_t>(dice).Sum(stream_, Data<DiceSums>(dice.sums));
    });
  }

  void DiceBackward(const DiceTensors& dice, Tensor scales, Tensor gradient) const override {
    AT_DISPATCH_FLOATING_TYPES(dice.logits.scalar_type(), "dice", [&] {
      using T = scalar_t;
      Batch<T>(dice).Backward(stream_, Data<DiceSums>(dice.sums), Data<T>(scales),
                              Data<T>(gradient));
    });
  }

  Multiplier Prepare(const SparseMatrix& host, at::ScalarType type) const override {
    return AT_DISPATCH_FLOATING_TYPES(type, "boundary_match", [&]() -> Multiplier {
      using T = scalar_t;
      const cuda::SparseMatrix<T> matrix(stream_, host);
      return [this, matrix](Tensor input, Tensor output) {
        matrix.Multiply(stream_, Data<T>(input), input.size(0), input.size(2), Data<T>(output));
      };
    });
  }

  SiteSet::Result MakeSiteSet(Tensor sites, const Lattice& lattice) const override {
    return cuda::MakeSiteSet(stream_, std::span(Data<Site>(sites), sites.size(0)), lattice);
  }

  SegmentTensors Feeders(const Routes& routes) const override {
    const cuda::Groups groups = cuda::TableRoutes::Of(routes).Feeders(stream_);
    return {stream_.ToTensor(groups.members), stream_.ToTensor(groups.starts)};
  }

  void Convolve(const KernelMap& map, Tensor input, Tensor weight, Tensor output) const override {
    if (!IsTiled(weight)) return GatherMultiplyScatter(*map.forward, input, weight, output);
    AT_DISPATCH_FLOATING_TYPES(weight.scalar_type(), "sparse convolution", [&] {
      using T = scalar_t;
      Layer<T>(map, weight).Forward(Data<T>(input), Data<T>(weight), Data<T>(output));
    });
  }

  void InputGradient(const KernelMap& map, Tensor output_gradient, Tensor weight,
                     Tensor input_gradient) const override {
    if (!IsTiled(weight)) {
      return GatherMultiplyScatter(*map.backward, output_gradient, weight.mT(), input_gradient);
    }
    AT_DISPATCH_FLOATING_TYPES(weight.scalar_type(), "sparse convolution", [&] {
      using T = scalar_t;
      Layer<T>(map, weight)
          .InputGradient(Data<T>(output_gradient), Data<T>(weight), Data<T>(input_gradient));
    });
  }

  void WeightGradient(const KernelMap& map, Tensor input, Tensor output_gradient,
                      Tensor weight_gradient) const override {
    if (!IsTiled(weight_gradient)) {
      weight_gradient.zero_();
      return ForOffsets(*map.forward, [&](int32_t k, Tensor from, Tensor to) {
        weight_gradient[k].copy_(
            input.index_select(0, from).t().mm(output_gradient.index_select(0, to)));
      });
    }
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
    const auto found = AT_DISPATCH_FLOATING_TYPES(input.scalar_type(), "quantize", [&] {
      const Points<scalar_t> points{Values<scalar_t>(input), input.size(1)};
      return cuda::Quantize(stream_, points, size);
    });
    RETURN_IF_ERROR(found.status());
    return Quantization{stream_.ToTensor(found->cells), stream_.ToTensor(found->first_point),
                        stream_.ToTensor(found->voxel_of_point)};
  }

  Sampler PrepareSampler(Tensor offsets, Tensor neighbors) const override {
    return [this, graph = Adjacency{Values<int64_t>(offsets), Values<int32_t>(neighbors)}](
               Tensor seeds, std::span<const int> fanouts,
               uint64_t key) -> absl::StatusOr<Neighborhood> {
      ASSIGN_OR_RETURN(const cuda::Subgraph found,
                       cuda::SampleNeighbors(stream_, graph, Values<int64_t>(seeds), fanouts, key));
      return Neighborhood{stream_.ToTensor(found.nodes), stream_.ToTensor(found.sources),
                          stream_.ToTensor(found.offsets), found.within_hops};
    };
  }

 private:
  template <typename T>
  absl::StatusOr<Voxelization> VoxelizeAs(Tensor input, const Grid& shape,
                                          const VoxelCaps* caps) const {
    ASSIGN_OR_RETURN(const auto grid, VoxelGrid<T>::Create(shape.voxel_size, shape.range));
    const Points<T> points{Values<T>(input), input.size(1)};
    ASSIGN_OR_RETURN(const cuda::Voxels<T> found,
                     caps != nullptr ? cuda::VoxelizeCapped(stream_, grid, points, *caps)
                                     : cuda::VoxelizeMean(stream_, grid, points));
    return Voxelization{stream_.ToTensor(found.values), stream_.ToTensor(found.cells),
                        stream_.ToTensor(found.counts), stream_.ToTensor(found.voxel_of_point)};
  }

  template <typename T>
  cuda::TiledConvolution<T> Layer(const KernelMap& map, Tensor weight) const {
    return {stream_, map, weight.size(1), weight.size(2)};
  }

  // Calls `visit(k, from, to)` with the pairs of each offset that has any.
  template <typename Visit>
  void ForOffsets(const Routes& routes, Visit visit) const {
    const auto& pairs = cuda::TableRoutes::Of(routes).pairs(stream_);
    const at::Tensor from = stream_.ToTensor(pairs.from);
    const at::Tensor to = stream_.ToTensor(pairs.to);
    for (int32_t k = 0; k < routes.volume; ++k) {
      const int64_t begin = pairs.starts[k];
      const int64_t end = pairs.starts[k + 1];
      if (begin < end) visit(k, from.slice(0, begin, end), to.slice(0, begin, end));
    }
  }

  // One offset at a time, so that no row is added to twice at once. 16-bit products are summed
  // in 32.
  void GatherMultiplyScatter(const Routes& routes, Tensor input, Tensor weight,
                             Tensor output) const {
    const at::Tensor sums = Widen(output.zero_());
    ForOffsets(routes, [&](int32_t k, Tensor from, Tensor to) {
      const at::Tensor products = Widen(input.index_select(0, from).mm(weight[k])).contiguous();
      AT_DISPATCH_FLOATING_TYPES(sums.scalar_type(), "sparse convolution", [&] {
        cuda::AddRows(stream_, Data<scalar_t>(products), std::span(Data<int32_t>(to), to.numel()),
                      sums.size(1), Data<scalar_t>(sums));
      });
    });
    if (!sums.is_same(output)) output.copy_(sums);
  }

  TorchStream stream_;
};

}  // namespace

Gpus WithCudaKernels(Gpus gpus, void* (*current_stream)()) {
  const auto kernels = std::make_shared<Cuda>(gpus.type, current_stream);
  gpus.kernels = kernels;
  gpus.voxelizers = std::bind_front(&Cuda::Voxelizers, kernels);
  return gpus;
}

}  // namespace shardline::ops
