// The module shardline._core, which links nothing of PyTorch. The Python package checks arguments,
// and documents them.

#include <pybind11/numpy.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

#include <tuple>
#include <vector>

#include "cluster/endpoint.h"
#include "common/version.h"
#include "python/native/arrays.h"
#include "python/native/bindings.h"
#include "python/native/groups.h"
#include "python/native/held_worker.h"
#include "rpc/wire.h"
#include "shardline/distribute_options.h"
#include "shardline/log.h"
#include "worker/sync/mode.h"

namespace shardline::python {
namespace {

using Parts = std::vector<std::tuple<Table, Array<uint64_t>, Array<float>>>;

template <typename Float>
std::vector<Rows<Float>> ToRows(Parts& parts) {
  std::vector<Rows<Float>> rows;
  for (auto& [table, ids, values] : parts) {
    Float* data = nullptr;
    if constexpr (std::is_const_v<Float>) {
      data = values.data();
    } else {
      data = values.mutable_data();
    }
    rows.push_back({table, ValuesOf(ids), std::span(data, values.size())});
  }
  return rows;
}

void LogThroughPython(Severity severity, std::string_view message) {
  const py::gil_scoped_acquire acquire;
  try {
    const py::object logger = py::module_::import("logging").attr("getLogger")("shardline");
    logger.attr(severity == Severity::kInfo ? "info" : "warning")("%s", ToText(message));
  } catch (py::error_already_set& error) {
    // The code that logs cannot be unwound, so Ctrl-C is kept for when it has returned.
    if (error.matches(PyExc_KeyboardInterrupt)) return PyErr_SetInterrupt();
    error.discard_as_unraisable("logging a message of Shardline's");
  }
}

// Python makes it from the values of its members, in their order.
template <typename Struct, typename... Members>
void BindStruct(py::module_& module, const char* name) {
  py::class_<Struct>(module, name).def(py::init([](Members... members) {
    return Struct{std::move(members)...};
  }));
}

// `names` are in the order of its values.
template <typename Enum>
void BindEnum(py::module_& module, const char* name, std::span<const std::string_view> names) {
  py::enum_<Enum> values(module, name);
  for (size_t i = 0; i < names.size(); ++i) {
    values.value(std::string(names[i]).c_str(), static_cast<Enum>(i));
  }
}

void BindOptions(py::module_& module) {
  BindEnum<Mode>(module, "Mode", kModeNames);
  BindEnum<Wire>(module, "Wire", kWireNames);
  BindStruct<Sgd, double>(module, "Sgd");
  BindStruct<Momentum, double, double, bool>(module, "Momentum");
  BindStruct<Adagrad, double, double>(module, "Adagrad");
  BindStruct<LazyAdam, double, double, double, double, bool>(module, "LazyAdam");
  BindStruct<RowwiseAdagrad, double, double>(module, "RowwiseAdagrad");
  BindStruct<Ftrl, double, double, double, double, double, double>(module, "Ftrl");
  BindStruct<WeightDecay, double, bool>(module, "WeightDecay");
  BindStruct<Schedule::Piecewise, std::vector<int64_t>, std::vector<double>>(module, "Piecewise");
  BindStruct<Schedule::Cosine, int64_t, double>(module, "Cosine");
  BindStruct<Schedule::Polynomial, int64_t, double, double>(module, "Polynomial");
  BindStruct<Schedule, int64_t, double, decltype(Schedule::decay)>(module, "Schedule");
  BindStruct<UpdateRule, Optimizer, WeightDecay, Schedule>(module, "UpdateRule");
  BindStruct<Retention, int, int64_t>(module, "Retention");
  BindStruct<EmbeddingRules, std::optional<UpdateRule>, std::optional<int>, std::optional<int64_t>>(
      module, "EmbeddingRules");
  BindStruct<DistributeOptions, std::optional<Mode>, UpdateRule, std::optional<UpdateRule>,
             uint64_t, Retention, double, int64_t, int64_t, Wire, int64_t, double>(
      module, "DistributeOptions");
}

// `store_port` is that of the program's own torch.distributed group, or 0.
Cluster ReadCluster(int store_port = 0) {
  Cluster cluster = Unwrap(Cluster::FromEnvironment(CurrentEnvironment()));
  if (!cluster.rendezvous.empty() && PortOf(cluster.rendezvous) == store_port) {
    cluster.rendezvous_is_store = true;
  }
  return cluster;
}

std::unique_ptr<HeldWorker> Join(int store_port, const std::vector<std::string>& command) {
  Cluster cluster = ReadCluster(store_port);
  cluster.command = internal::FingerprintOfCommand(command);
  return std::make_unique<HeldWorker>(cluster, OpenPyTorchStore);
}

Restoring What(bool weights_only) {
  return weights_only ? Restoring::kWeightsOnly : Restoring::kEverything;
}

py::tuple Summarize(HeldWorker& worker, Table table) {
  const TableSummary all = worker.Run([&](Worker&) { return table.Summarize(); });
  return py::make_tuple(all.rows, all.init_key, all.init_range, WireName(all.wire));
}

py::tuple Scan(HeldWorker& worker, Table table, int64_t batch_rows, uint64_t position) {
  TableScan scan{.batch_rows = batch_rows, .position = position};
  worker.Run([&](Worker&) { return table.Scan(scan); });
  return py::make_tuple(Adopt(scan.ids), Adopt(scan.rows), scan.position);
}

void Delete(HeldWorker& worker, Table table, const Array<uint64_t>& ids) {
  worker.Run([&, own = ValuesOf(ids)](Worker&) { return table.Delete(own); });
}

void BindWorker(py::module_& module) {
  using Path = const std::filesystem::path&;
  std::ignore = py::class_<Table>(module, "Table");
  py::class_<HeldWorker>(module, "Worker")
      .def(py::init(&Join))
      .def("rank", [](HeldWorker& self) { return self.worker().rank(); })
      .def("trainers", [](HeldWorker& self) { return self.worker().trainers(); })
      .def("restarted", [](HeldWorker& self) { return self.worker().restarted(); })
      .def("step",
           [](HeldWorker& self) {
             return self.Run([](Worker& worker) { return absl::StatusOr<int64_t>(worker.step()); });
           })
      .def(
          "run",
          [](HeldWorker& self) {
            return self.Run([](Worker& worker) {
              return absl::StatusOr<uint64_t>(internal::WorkerState::Of(worker).job.client().run());
            });
          })
      .def("stop_requested",
           [](HeldWorker& self) { return self.Run(std::mem_fn(&Worker::StopRequested)); })
      .def("flush", [](HeldWorker& self) { self.Run(std::mem_fn(&Worker::Flush)); })
      .def("open_table",
           [](HeldWorker& self, const std::string& name, int dim, const UpdateRule& rule,
              float init_range, uint64_t seed, Retention retention, Wire wire) {
             return self.Run([&](Worker& worker) {
               return worker.OpenTable({name, dim, rule.optimizer, rule.weight_decay, rule.schedule,
                                        init_range, seed, retention, wire});
             });
           })
      .def("pull",
           [](HeldWorker& self, Parts parts) {
             self.Run([rows = ToRows<float>(parts)](Worker& worker) { return worker.Pull(rows); });
           })
      .def("push",
           [](HeldWorker& self, Parts parts, bool joint, bool wait) {
             self.Run([&, rows = ToRows<const float>(parts)](Worker& worker) {
               return wait ? worker.Push(rows, {.joint = joint})
                           : worker.PushAsync(rows, {.joint = joint});
             });
           })
      .def("assign",
           [](HeldWorker& self, Parts parts) {
             self.Run([rows = ToRows<const float>(parts)](Worker& worker) {
               return worker.Assign(rows);
             });
           })
      .def("summarize", Summarize)
      .def("scan", Scan)
      .def("delete", Delete)
      .def("all_gather",
           [](HeldWorker& self, const std::string& value) {
             const auto all = self.Run([&](Worker& worker) { return worker.AllGather(value); });
             return std::vector<py::bytes>(all.begin(), all.end());
           })
      .def(
          "save",
          [](HeldWorker& self, Path folder, bool reuse, int increments) {
            return self.Run([&](Worker& worker) { return worker.Save(folder, reuse, increments); });
          })
      .def("load",
           [](HeldWorker& self, Path path, bool weights_only) {
             self.Run([&](Worker& worker) { return worker.Restore(path, What(weights_only)); });
           })
      .def("load_matching",
           [](HeldWorker& self, Path path, bool weights_only) {
             const LoadReport report = self.Run(
                 [&](Worker& worker) { return worker.RestoreMatching(path, What(weights_only)); });
             return std::tuple(report.loaded, report.missing, report.unexpected);
           })
      .def("close_at_exit", &HeldWorker::CloseAtExit)
      .def("close", [](HeldWorker& self, const std::optional<std::string>& failure) {
        self.Close(failure ? Failure(*failure) : absl::OkStatus());
      });
}

}  // namespace

PYBIND11_MODULE(_core, module) {
  module.attr("VERSION") = kVersion;
  module.attr("OWN_OPTIMIZER_STATE") = kOwnOptimizerState;
  module.def("set_logging", [](bool on) { SendLogsTo(on ? LogThroughPython : nullptr); });
  module.def("is_pserver", [] { return ReadCluster().role == Role::kPserver; });
  module.def("place", [] {
    const Cluster cluster = ReadCluster();
    return std::pair(cluster.index, cluster.trainers);
  });
  module.def("serve_if_pserver", [](const std::vector<std::string>& flags) {
    return Unlocked([&] { return ServeIfPserver(flags); });
  });
  BindOptions(module);
  BindWorker(module);
  BindReaders(module);
  BindKernels(module);
  BindModel(module);
  BindGraph(module);
  BindServed(module);
}

}  // namespace shardline::python
