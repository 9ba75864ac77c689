// What the operators need of a device. They check arguments and allocate results; a device's
// kernels only fill them. All tensors here are contiguous, and on that device.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "ops/boundary_matching/boundary_matching.h"
#include "ops/optimizer/tasks.h"
#include "ops/segment/segment.h"
#include "ops/sparse/site_set.h"
#include "ops/voxelize/gpu_voxelizer.h"
#include "ops/voxelize/voxelize.h"
#include "shardline/torch/neighbor_sampler.h"
#include "shardline/torch/voxelize.h"

namespace shardline::ops {

// As Segments.
struct SegmentTensors {
  Segments View(int64_t channels) const;

  at::Tensor sources;
  at::Tensor offsets;
};

// As the arguments of Dice, with `sums` [images, maps, 2] of float64 to hold each map's DiceSums.
struct DiceTensors {
  at::Tensor logits;
  at::Tensor targets;
  at::Tensor selected;
  at::Tensor sums;
};

class Kernels {
 public:
  using Tensor = const at::Tensor&;
  // From [videos, width, channels] to [videos, rows, channels].
  using Multiplier = std::function<void(Tensor input, Tensor output)>;
  // `seeds` are int64. One call at a time.
  using Sampler = std::function<absl::StatusOr<Neighborhood>(
      Tensor seeds, std::span<const int> fanouts, uint64_t key)>;

  virtual ~Kernels() = default;

  // A GPU is not waited for. It stops on a mistake instead.
  virtual absl::Status Validate(const SegmentTensors& segments, int64_t input_rows) const = 0;
  // The maximum if `winners` is defined, and otherwise the mean.
  virtual void Reduce(const SegmentTensors& segments, Tensor input, Tensor output,
                      Tensor winners) const = 0;
  virtual void ReduceBackward(const SegmentTensors& segments, Tensor output_gradient,
                              Tensor winners, Tensor input_gradient) const = 0;

  virtual void SelectHardExamples(Tensor logits, Tensor text, Tensor mask,
                                  Tensor selected) const = 0;
  virtual void SumDice(const DiceTensors& dice) const = 0;
  virtual void DiceBackward(const DiceTensors& dice, Tensor scales, Tensor gradient) const = 0;

  // `matrix` must outlive the result, which takes tensors of `type`.
  virtual Multiplier Prepare(const SparseMatrix& matrix, at::ScalarType type) const = 0;

  // `sites` is [rows, 4] of int32.
  virtual SiteSet::Result MakeSiteSet(Tensor sites, const Lattice& lattice) const = 0;
  // For each row that `routes` leads to, those that feed it, by offset.
  virtual SegmentTensors Feeders(const Routes& routes) const = 0;

  // As SparseConvolution. `weight` and its gradient are [offsets, in_channels, out_channels].
  virtual void Convolve(const KernelMap& map, Tensor input, Tensor weight, Tensor output) const = 0;
  virtual void InputGradient(const KernelMap& map, Tensor output_gradient, Tensor weight,
                             Tensor input_gradient) const = 0;
  virtual void WeightGradient(const KernelMap& map, Tensor input, Tensor output_gradient,
                              Tensor weight_gradient) const = 0;

  // The results of these two are all vectors. With no `caps`, the values are means.
  virtual absl::StatusOr<Voxelization> Voxelize(Tensor points, const Grid& grid,
                                                const VoxelCaps* caps) const = 0;
  virtual absl::StatusOr<Quantization> Quantize(Tensor points,
                                                std::array<double, 3> voxel_size) const = 0;

  // `offsets` of int64 and `neighbors` of int32 must outlive the result.
  virtual Sampler PrepareSampler(Tensor offsets, Tensor neighbors) const = 0;

  // Each is one launch. The tasks and their summaries are on the device too.
  virtual void Update(std::span<const UpdateTask> tasks) const = 0;
  virtual void Copy(std::span<const CopyTask> tasks, Summary* summaries) const = 0;
};

const Kernels& CpuKernels();

// The GPUs of a back end.
struct Gpus {
  c10::DeviceType type;
  // As CountGpus and CheckGpu.
  absl::StatusOr<int> (*count)();
  absl::Status (*check)(int index);
  std::shared_ptr<const Kernels> kernels;
  std::function<GpuVoxelizers()> voxelizers;
};

// Null, unless the program is linked with a back end, whose definition of this replaces ours.
const Gpus* LinkedGpus();

std::optional<c10::DeviceType> GpuType();
// Fails with the reason if there is none to use.
absl::StatusOr<int> CountGpus();
// Fails if the kernels cannot run on that one of them.
absl::Status CheckGpu(int index);

// Throws unless all of `tensors` are on one device.
void CheckOneDevice(const char* operation, at::TensorList tensors);

// Makes the device of some tensors the current one while it lives, and leads to its kernels.
class OnDevice {
 public:
  // As CheckOneDevice, and throws unless the device has kernels.
  OnDevice(const char* operation, at::TensorList tensors);

  const Kernels* operator->() const { return kernels_; }

 private:
  const Kernels* kernels_;
  c10::DeviceGuard guard_;
};

}  // namespace shardline::ops
