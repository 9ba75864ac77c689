// A device's kernels. The Python package checks their arguments, and allocates their results.

#include <pybind11/stl.h>

#include <mutex>
#include <tuple>

#include "python/native/bindings.h"
#include "python/native/devices.h"
#include "python/native/kernel_errors.h"
#include "python/native/sparse.h"

namespace shardline::python {
namespace {

using Self = const DeviceKernels&;
using In = const View&;
using Released = py::call_guard<py::gil_scoped_release>;

template <size_t kCount>
std::vector<ViewOn> AllOn(Self self, const std::array<View, kCount>& views) {
  std::vector<ViewOn> all(kCount);
  std::ranges::transform(views, all.begin(), [&](In view) { return self.On(view); });
  return all;
}

struct HeldSampler {
  const DeviceKernels* device;
  std::array<View, 2> graph;
  Kernels::Sampler sample;
  std::shared_ptr<std::mutex> turn = std::make_shared<std::mutex>();
};

void BindPointsAndGraphs(py::module_& module, py::class_<DeviceKernels>& kernels) {
  using Size = std::array<double, 3>;
  kernels
      .def(
          "voxelize",
          [](Self self, In points, Size size, std::array<double, 6> range,
             std::optional<int32_t> max_points, std::optional<int64_t> max_voxels) {
            const VoxelCaps caps{max_points.value_or(1), max_voxels.value_or(kMaxRows)};
            return AllOn(self, Require("voxelize", self->Voxelize(points, size, range,
                                                                  max_points ? &caps : nullptr)));
          },
          Released())
      .def(
          "quantize",
          [](Self self, In points, Size size) {
            return AllOn(self, Require("quantize", self->Quantize(points, size)));
          },
          Released())
      .def("sampler",
           [](Self self, In offsets, In neighbors) {
             return HeldSampler{
                 &self, {offsets, neighbors}, self->PrepareSampler(offsets, neighbors)};
           })
      .def(
          "reduce",
          [](Self self, const char* name, In sources, In offsets, In input, In output, In winners) {
            Require(name, self->Validate({sources, offsets}, input.shape[0]));
            self->Reduce({sources, offsets}, input, output, winners);
          },
          Released())
      .def(
          "reduce_backward",
          [](Self self, In sources, In offsets, In gradient, In winners, In result) {
            self->ReduceBackward({sources, offsets}, gradient, winners, result);
          },
          Released());
  py::class_<HeldSampler>(module, "Sampler")
      .def(
          "sample",
          [](const HeldSampler& self, In seeds, const std::vector<int>& fanouts, uint64_t key) {
            const std::lock_guard turn(*self.turn);
            const auto [nodes, sources, offsets, within_hops, edges_within_hops] =
                Require("neighbour sampling", self.sample(seeds, fanouts, key));
            return std::tuple(self.device->On(nodes), self.device->On(sources),
                              self.device->On(offsets), within_hops);
          },
          Released());
}

void BindLossesAndMatching(py::module_& module, py::class_<DeviceKernels>& kernels) {
  static constexpr const char* kName = "boundary_match";
  using Counts = std::array<int, 4>;
  static constexpr auto kShape = [](Counts counts, double margin) {
    return MatchingShape{counts[0], counts[1], counts[2], counts[3], margin};
  };
  module.def("valid_proposals", [](Counts counts, double margin) {
    Require(kName, kShape(counts, margin).Validate());
    return kShape(counts, margin).ValidProposals();
  });
  kernels
      .def(
          "match",
          [](Self self, Counts counts, double margin, bool transposed, In input, In output) {
            Require(kName, MultiplyByMatching(*self.kernels, self.where.device_id,
                                              kShape(counts, margin), transposed, input, output));
          },
          Released())
      .def(
          "select_hard_examples",
          [](Self self, In logits, In text, In mask, In selected) {
            self->SelectHardExamples(logits, text, mask, selected);
          },
          Released())
      .def(
          "sum_dice",
          [](Self self, In logits, In targets, In selected, In sums) {
            self->SumDice({logits, targets, selected, sums});
          },
          Released())
      .def(
          "dice_backward",
          [](Self self, In logits, In targets, In selected, In sums, In scales, In gradient) {
            self->DiceBackward({logits, targets, selected, sums}, scales, gradient);
          },
          Released());
}

// `features` are as the first members of Feature.
Lookup MakeLookup(const std::vector<std::tuple<int64_t, int64_t, int64_t, int64_t, int, int,
                                               std::optional<uint64_t>>>& features,
                  const std::vector<int64_t>& dims, bool joint, bool side_by_side) {
  std::vector<Feature> all;
  all.reserve(features.size());
  for (const auto& [table, ids, bags, offsets, pooling, weighted, padding] : features) {
    all.push_back({table, ids, bags, offsets, static_cast<Pooling>(pooling), weighted != 0,
                   padding.has_value(), padding.value_or(0)});
  }
  return {std::move(all), dims, {joint, side_by_side}};
}

void BindEmbeddings(py::module_& module, py::class_<DeviceKernels>& kernels) {
  using Own = const Lookup&;
  // The offsets, the weights and the plan.
  using Arrays = const std::array<View, 3>&;
  static constexpr auto kArrays = [](Arrays views) {
    return LookupArrays{views[0].As<int64_t>(), views[1].As<float>(), views[2].As<int64_t>()};
  };
  py::class_<Lookup>(module, "Lookup")
      .def(py::init(&MakeLookup))
      .def("note_rows", [](Lookup& self, In distinct) { self.NoteRows(distinct.As<int64_t>()); });
  kernels
      .def(
          "find_distinct",
          [](Self self, Own lookup, Arrays arrays, In ids, In distinct) {
            Require("embedding", self->FindDistinct(lookup, kArrays(arrays), ids, distinct));
          },
          Released())
      .def(
          "pool",
          [](Self self, Own lookup, Arrays arrays, In rows, In output) {
            self->Pool(lookup, kArrays(arrays), rows, output);
          },
          Released())
      .def(
          "sum_gradients",
          [](Self self, Own lookup, Arrays arrays, In gradient, In result) {
            self->SumGradients(lookup, kArrays(arrays), gradient, result);
          },
          Released());
}

}  // namespace

void BindKernels(py::module_& module) {
  py::class_<DeviceKernels> kernels(module, "Kernels");
  kernels.def_static("of_cpu", DeviceKernels::OfCpu, py::return_value_policy::reference)
      .def_static("of_gpu", DeviceKernels::OfGpu, py::return_value_policy::reference)
      .def("enter", &DeviceKernels::Enter);
  BindEmbeddings(module, kernels);
  BindSparse(module, kernels);
  BindPointsAndGraphs(module, kernels);
  BindLossesAndMatching(module, kernels);
}

}  // namespace shardline::python
