// The module shardline._torch, which is built for one version of PyTorch.

#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include "common/catching.h"
#include "python/native/held_worker.h"
#include "shardline/torch/neighbor_sampler.h"
#include "shardline/torch/sparse_tensor.h"
#include "shardline/torch/voxelize.h"
#include "worker/torch/batch_norm.h"
#include "worker/torch/torch_model.h"

namespace shardline::python {
namespace {

using at::Tensor;
using internal::DistributedModel;
using ops::SparseTensor;
using Released = py::call_guard<py::gil_scoped_release>;

using Tensors = std::pair<NamedTensors, NamedTensors>;

class HeldModel {
 public:
  HeldModel(HeldWorker& worker, const Tensors& tensors,
            const std::vector<std::tuple<std::string, int, float>>& embeddings, bool synchronized,
            const DistributeOptions& options)
      : worker_(worker) {
    TorchModel::Parts parts{.tensors = {tensors.first, tensors.second},
                            .synchronized = synchronized};
    for (const auto& [name, dim, range] : embeddings)
      parts.embeddings.push_back({name, dim, range});
    model_ = worker_.Run([&](Worker& own) { return TorchModel::Distribute(own, parts, options); });
  }

  // As HeldWorker::Run, for `call(model, view)`.
  template <typename Call>
  auto Run(Call call) {
    using Result = std::invoke_result_t<Call, DistributedModel&, TorchModel&>;
    return worker_.Run([&](Worker&) -> Result {
      ASSIGN_OR_RETURN(const auto model, DistributedModel::Use(model_));
      return Catching([&] { return call(*model, TorchModel::Of(*model->bridge())); });
    });
  }

  template <auto kFunction>
  auto RunOnRows(const std::string& table, const Tensor& ids) {
    return Run(
        [&](DistributedModel&,
            TorchModel& view) -> std::invoke_result_t<decltype(kFunction), EmbeddingRows&, Tensor> {
          ASSIGN_OR_RETURN(EmbeddingRows* const rows, view.Find(table));
          return (rows->*kFunction)(ids);
        });
  }

  bool synchronizes() const {
    const auto model = model_.lock();
    return model != nullptr && model->bridge()->synchronizes();
  }

 private:
  HeldWorker& worker_;
  std::weak_ptr<DistributedModel> model_;
};

void BindModel(py::module_& module) {
  module.attr("SHARE_PORT") = py::capsule(reinterpret_cast<void*>(SharePortThroughStore));
  py::class_<HeldModel>(module, "Model")
      .def(py::init<HeldWorker&, const Tensors&,
                    const std::vector<std::tuple<std::string, int, float>>&, bool,
                    const DistributeOptions&>(),
           py::keep_alive<1, 2>())
      .def("lookup", &HeldModel::RunOnRows<&EmbeddingRows::Lookup>)
      .def("prefetch", &HeldModel::RunOnRows<&EmbeddingRows::Prefetch>)
      .def("synchronizes", &HeldModel::synchronizes)
      .def("rebind",
           [](HeldModel& self, const Tensors& tensors) {
             self.Run([&](DistributedModel&, TorchModel& view) {
               return view.Rebind({tensors.first, tensors.second});
             });
           })
      .def("step",
           [](HeldModel& self, double weight) {
             RECORD_USER_SCOPE("shardline::step");
             return self.Run(
                 [&](DistributedModel& model, TorchModel&) { return model.Step(weight); });
           })
      .def("join",
           [](HeldModel& self) {
             self.Run([](DistributedModel& model, TorchModel&) { return model.Join(); });
           })
      .def("zero_grad",
           [](HeldModel& self) {
             self.Run([](DistributedModel&, TorchModel& view) {
               view.ZeroGrad();
               return absl::OkStatus();
             });
           })
      .def("batch_norm",
           [](HeldModel& self, const Tensor& input, const Tensor& weight, const Tensor& bias,
              const std::optional<Tensor>& mean, const std::optional<Tensor>& variance,
              double momentum, double epsilon) {
             return self.Run([&](DistributedModel& model, TorchModel&) -> absl::StatusOr<Tensor> {
               return NormalizeJointly(model.bridge(), input, weight, bias, mean.value_or(Tensor()),
                                       variance.value_or(Tensor()), momentum, epsilon);
             });
           });
}

void BindSparse(py::module_& module) {
  py::class_<Window>(module, "Window").def(py::init<Triple, Triple, Triple>());
  py::class_<SparseTensor>(module, "SparseTensor")
      .def(py::init([](const Tensor& features, const Tensor& coordinates, Triple stride,
                       std::optional<Triple> shape) {
        const py::gil_scoped_release release;
        return SparseTensor(features, coordinates, stride, shape);
      }))
      .def("features", &SparseTensor::features)
      .def("coordinates", &SparseTensor::coordinates)
      .def("stride", &SparseTensor::stride)
      .def("with_features", py::overload_cast<Tensor>(&SparseTensor::With, py::const_));
  module.def("conv", ops::Conv, Released());
  module.def("conv_transpose", ops::ConvTranspose, Released());
  module.def("regular_conv", ops::RegularConv, Released());
  module.def("inverse_conv", ops::InverseConv, Released());
  module.def("max_pool", ops::MaxPool, Released());
  module.def("average_pool", ops::AveragePool, Released());
  module.def("global_max_pool", ops::GlobalMaxPool, Released());
  module.def("global_average_pool", ops::GlobalAveragePool, Released());
  module.def("add", ops::Add, Released());
  module.def("concatenate", ops::Concatenate, Released());
  module.def("to_dense", ops::ToDense, Released());
}

void BindPointsAndGraphs(py::module_& module) {
  using Size = std::array<double, 3>;
  module.def(
      "voxelize",
      [](const Tensor& points, Size size, std::array<double, 6> range,
         std::optional<int32_t> max_points, std::optional<int64_t> max_voxels) {
        const auto [values, cells, counts, of_point] =
            max_points ? ops::Voxelize(points, {size, range}, *max_points, max_voxels)
                       : ops::VoxelizeMean(points, {size, range});
        return std::tuple(values, cells, counts, of_point);
      },
      Released());
  module.def(
      "quantize",
      [](const Tensor& points, Size size) {
        const auto [cells, first_point, of_point] = ops::Quantize(points, size);
        return std::tuple(cells, first_point, of_point);
      },
      Released());
  py::class_<ops::GraphSampler>(module, "GraphSampler")
      .def(py::init<const Tensor&, const Tensor&>())
      .def(
          "sample",
          [](const ops::GraphSampler& self, const Tensor& seeds, const std::vector<int>& fanouts,
             uint64_t key) {
            const auto [nodes, sources, offsets, within_hops] = self.Sample(seeds, fanouts, key);
            return std::tuple(nodes, sources, offsets, within_hops);
          },
          Released());
}

}  // namespace

PYBIND11_MODULE(_torch, module) {
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(std::move(thrown));
    } catch (const c10::Error& error) {
      py::set_error(PyExc_RuntimeError, error.what_without_backtrace());
    }
  });
  BindModel(module);
  BindSparse(module);
  BindPointsAndGraphs(module);
}

}  // namespace shardline::python
