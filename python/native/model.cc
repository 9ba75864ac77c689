#include <pybind11/stl.h>

#include <memory>
#include <tuple>
#include <vector>

#include "common/catching.h"
#include "python/native/bindings.h"
#include "python/native/held_worker.h"
#include "python/native/python_model.h"

namespace shardline::python {
namespace {

using internal::DistributedModel;

// As the members of WeightLayout::Dense and of Model::Embedding.
using DenseList = std::vector<
    std::tuple<std::string, std::vector<int64_t>, int64_t, bool, std::vector<std::string>>>;
using EmbeddingList = std::vector<std::tuple<std::string, int, float, EmbeddingRules>>;

class HeldModel {
 public:
  HeldModel(HeldWorker& worker, py::handle view, const DeviceKernels& kernels,
            const DenseList& dense, const EmbeddingList& embeddings, bool synchronized,
            bool own_optimizer, const DistributeOptions& options,
            const std::vector<std::string>& facts)
      : worker_(worker) {
    WeightLayout layout{.synchronized = synchronized};
    for (const auto& each : dense)
      layout.dense.push_back(std::make_from_tuple<WeightLayout::Dense>(each));
    for (const auto& each : embeddings)
      layout.embeddings.push_back(std::make_from_tuple<Model::Embedding>(each));
    model_ = worker_.Run([&, held = Held(view)](Worker& own) {
      return Catching([&] {
        Job& job = internal::WorkerState::Of(own).job;
        return DistributedModel::Create(
            own, std::make_unique<PythonModel>(job, held, layout, kernels, own_optimizer), options,
            facts);
      });
    });
  }

  // As HeldWorker::Run, for `call(model)`.
  template <typename Call>
  auto Run(Call call) {
    return worker_.Run([&](Worker&) -> std::invoke_result_t<Call, DistributedModel&> {
      ASSIGN_OR_RETURN(const auto model, DistributedModel::Use(model_));
      return Catching([&] { return call(*model); });
    });
  }

  // False once the worker is closed.
  template <bool (Bridge::*kQuestion)() const>
  bool Ask() const {
    const auto model = model_.lock();
    return model != nullptr && (*model->bridge().*kQuestion)();
  }

 private:
  HeldWorker& worker_;
  std::weak_ptr<DistributedModel> model_;
};

RowLookups& LookupsOf(DistributedModel& model) {
  return static_cast<PythonModel&>(model.bridge()->view()).lookups();
}

std::span<double> Doubles(const View& view) {
  return view.data == nullptr ? std::span<double>() : view.Values<double>();
}

}  // namespace

void BindModel(py::module_& module) {
  using Shared = DistributedModel&;
  py::class_<HeldModel>(module, "Model")
      .def(py::init<HeldWorker&, py::handle, const DeviceKernels&, const DenseList&,
                    const EmbeddingList&, bool, bool, const DistributeOptions&,
                    const std::vector<std::string>&>(),
           py::keep_alive<1, 2>())
      .def("averages", &HeldModel::Ask<&Bridge::averages>)
      .def("overlaps", &HeldModel::Ask<&Bridge::overlaps>)
      .def("sums_on_device", &HeldModel::Ask<&Bridge::sums_on_device>)
      .def("synchronizes", &HeldModel::Ask<&Bridge::synchronizes>)
      .def("table",
           [](HeldModel& self, size_t embedding) {
             return self.Run(
                 [&](Shared model) { return absl::StatusOr<Table>(model.TableOf(embedding)); });
           })
      .def("pull",
           [](HeldModel& self, size_t embedding, const View& ids, const View& rows) {
             const RowsView wanted{embedding, ids.Values<uint64_t>(), rows.Values<float>()};
             self.Run([&](Shared model) {
               return LookupsOf(model).Fetch({&wanted, 1}, /*training=*/false);
             });
           })
      // With no `rows`, it is a prefetch.
      .def("fetch",
           [](HeldModel& self, const Lookup& lookup, const std::vector<int64_t>& embeddings,
              const View& distinct, bool training, const std::optional<View>& rows) {
             const std::vector<RowsView> wanted = RowsOf(lookup, embeddings, distinct.As<int64_t>(),
                                                         rows ? rows->As<float>() : nullptr);
             self.Run([&](Shared model) {
               if (rows) return LookupsOf(model).Fetch(wanted, training);
               LookupsOf(model).Prefetch(wanted, training);
               return absl::OkStatus();
             });
           })
      .def("note_gradient",
           [](HeldModel& self, size_t index) {
             self.Run([&](Shared model) {
               model.bridge()->NoteGradient(index);
               return absl::OkStatus();
             });
           })
      .def("sum",
           [](HeldModel& self, const View& on_host, const View& on_device) {
             self.Run([&](Shared model) {
               return model.bridge()->Sum(Doubles(on_host), Doubles(on_device));
             });
           })
      .def("average",
           [](HeldModel& self, bool dense, bool rows) {
             self.Run([&](Shared model) { return model.bridge()->Average(dense, rows); });
           })
      .def("tune",
           [](HeldModel& self, const UpdateRule& dense, const std::vector<UpdateRule>& embeddings,
              const std::string& own) {
             proto::Tuning tuning;
             *tuning.mutable_dense() = internal::Encode(dense);
             for (const UpdateRule& rule : embeddings)
               *tuning.add_embeddings() = internal::Encode(rule);
             tuning.set_own(own);
             self.Run([&](Shared model) { return model.bridge()->Tune(tuning); });
           })
      .def("step",
           [](HeldModel& self, double weight, bool overflowed, bool wants_dense, bool wants_rows) {
             return self.Run([&](Shared model) {
               return model.Step({.weight = weight,
                                  .overflowed = overflowed,
                                  .wants_dense = wants_dense,
                                  .wants_rows = wants_rows});
             });
           })
      .def("join", [](HeldModel& self, bool wants_rows) {
        self.Run([&](Shared model) { return model.Join(wants_rows); });
      });
}

}  // namespace shardline::python
