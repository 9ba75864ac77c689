#include "shardline/served.h"

#include <unistd.h>

#include <memory>
#include <tuple>

#include "common/status.h"
#include "pybind11/stl.h"
#include "python/native/arrays.h"
#include "python/native/bindings.h"
#include "python/native/interrupter.h"

namespace shardline::python {
namespace {

py::object ToPython(const std::optional<ServedTables::Version>& version) {
  if (!version) return py::none();
  return py::make_tuple(version->name, version->step, version->id);
}

class HeldServed {
 public:
  HeldServed(const std::vector<std::string>& addresses, double seconds)
      : served_(interrupter_->Run([&] {
          return ServedTables::Connect(addresses, absl::Seconds(seconds),
                                       interrupter_->source().get_token());
        })) {}

  // As HeldWorker's, it leaves threads alone that are another process's, or at exit.
  ~HeldServed() {
    if (getpid() == process_ && Py_IsInitialized() != 0) return;
    std::ignore = served_.release();
    std::ignore = interrupter_.release();
  }

  py::tuple Describe() {
    const ServedTables::Description all = Run([&] { return served_->Describe(); });
    py::list versions;
    for (const ServedTables::Version& version : all.versions) versions.append(ToPython(version));
    py::dict tables;
    for (const auto& [name, dim, rows] : all.tables)
      tables[ToText(name)] = py::make_tuple(dim, rows);
    return py::make_tuple(versions, tables);
  }

  py::list Pull(std::vector<std::tuple<std::string, Array<uint64_t>, Array<float>>> parts) {
    std::vector<ServedTables::Read> reads;
    reads.reserve(parts.size());
    for (auto& [name, ids, rows] : parts)
      reads.push_back({name, ValuesOf(ids), std::span(rows.mutable_data(), rows.size())});
    py::list versions;
    for (const auto& version : Run([&] { return served_->Pull(reads); }))
      versions.append(ToPython(version));
    return versions;
  }

 private:
  template <typename Call>
  decltype(Unlocked(std::declval<Call>())) Run(Call call) {
    if (getpid() != process_)
      Unwrap(
          Failure("a connection cannot be used after a fork; call shardline.connect only in the "
                  "forked processes"));
    return interrupter_->Run(call);
  }

  const pid_t process_ = getpid();
  std::unique_ptr<Interrupter> interrupter_ = std::make_unique<Interrupter>();
  std::unique_ptr<ServedTables> served_;
};

}  // namespace

void BindServed(py::module_& module) {
  py::class_<HeldServed>(module, "Served")
      .def(py::init<const std::vector<std::string>&, double>())
      .def("describe", &HeldServed::Describe)
      .def("pull", &HeldServed::Pull);
}

}  // namespace shardline::python
