#include "python/native/python_model.h"

#include <pybind11/stl.h>

#include <map>
#include <tuple>

#include "python/native/groups.h"

namespace shardline::python {
namespace {

// A name, a type as safetensors calls it, a shape and the bytes.
using Plain = std::tuple<std::string, std::string, std::vector<int64_t>, View>;

}  // namespace

PythonModel::PythonModel(Job& job, Held view, WeightLayout layout, const DeviceKernels& kernels,
                         bool own_optimizer)
    : job_(job),
      view_(view.PassOnExceptions()),
      layout_(std::move(layout)),
      kernels_(kernels),
      own_optimizer_(own_optimizer),
      device_(MakeDevice(job, kernels)),
      values_(layout_.dense.size()),
      gradients_(layout_.dense.size()) {}

absl::StatusOr<std::unique_ptr<Collectives>> PythonModel::Connect(size_t bytes) {
  return ConnectCollectives(job_, *device_,
                            MakeProcessGroups(view_.Call<Held>("groups"), kernels_.where), bytes);
}

void PythonModel::Attach(const std::shared_ptr<Bridge>& bridge) {
  lookups_ = std::make_unique<RowLookups>(*bridge);
}

// Python has checked the tensors before it called.
absl::Status PythonModel::Read() {
  const py::gil_scoped_acquire acquire;
  std::ranges::fill(values_, View());
  std::ranges::fill(gradients_, View());
  return absl::OkStatus();
}

float* PythonModel::Fetch(const char* method, size_t index, View& kept) {
  const py::gil_scoped_acquire acquire;
  const auto tensor = view_.Call<py::object>(method, index);
  if (tensor.is_none()) return nullptr;
  DLDevice where{kDLCPU, 0};
  kept = ViewOf(tensor, &where);
  const WeightLayout::Dense& dense = layout_.dense[index];
  if (kept.element != Element::kFloat32 || kept.size() != dense.size ||
      where.device_type != kernels_.where.device_type ||
      where.device_id != kernels_.where.device_id) {
    throw std::runtime_error(
        dense.name +
        " has changed its dtype, shape or device, which a distributed model must keep");
  }
  return kept.As<float>();
}

float* PythonModel::values(size_t index) {
  View& kept = values_[index];
  return kept.data != nullptr ? kept.As<float>() : Fetch("values", index, kept);
}

const float* PythonModel::gradient(size_t index) {
  return Fetch("gradient", index, gradients_[index]);
}

float* PythonModel::NewGradient(size_t index) {
  return Fetch("new_gradient", index, gradients_[index]);
}

void PythonModel::StartRowDownloads() {
  if (!layout_.embeddings.empty()) view_.Call("start_row_downloads");
}

std::vector<OwnedRows> PythonModel::TakeRowGradients() {
  std::vector<OwnedRows> gradients;
  if (layout_.embeddings.empty()) return gradients;
  for (const auto& [ids, values] :
       view_.Call<std::vector<std::pair<View, View>>>("row_gradients")) {
    OwnedRows& own = gradients.emplace_back();
    if (ids.data == nullptr) continue;
    own.ids.assign(ids.As<uint64_t>(), ids.As<uint64_t>() + ids.size());
    own.values.assign(values.As<float>(), values.As<float>() + values.size());
  }
  return gradients;
}

void PythonModel::SetRowGradients(std::vector<OwnedRows> gradients) {
  std::vector<std::pair<View, View>> views;
  for (OwnedRows& each : gradients) {
    const auto own = std::make_shared<OwnedRows>(std::move(each));
    views.emplace_back(View::Of(std::span(own->ids), own), View::Of(std::span(own->values), own));
  }
  view_.Call("set_row_gradients", views);
}

void PythonModel::ZeroGrad() {
  const py::gil_scoped_acquire acquire;
  std::ranges::fill(gradients_, View());
  view_.Call("zero_grad");
}

std::vector<PlainTensor> PythonModel::PlainTensors() {
  std::vector<PlainTensor> tensors;
  for (const auto& [name, type, shape, bytes] : view_.Call<std::vector<Plain>>("plain_tensors"))
    tensors.push_back({{name, type, shape}, {bytes.As<char>(), bytes.As<char>() + bytes.size()}});
  return tensors;
}

absl::Status PythonModel::LoadPlainTensors(const Safetensors& saved, bool assign) {
  std::vector<Plain> tensors;
  const auto mapping = std::make_shared<Safetensors>(saved);
  for (const auto& [name, entry] : saved.entries())
    tensors.emplace_back(name, entry.dtype, entry.shape, View::Of(std::span(entry.bytes), mapping));
  const auto faults = view_.Call<std::string>("load_plain_tensors", tensors, assign);
  return faults.empty() ? absl::OkStatus() : BadInput("nothing was loaded, as ", faults);
}

}  // namespace shardline::python
