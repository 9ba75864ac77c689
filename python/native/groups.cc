#include "python/native/groups.h"

#include <pybind11/chrono.h>

namespace shardline::python {
namespace {

using std::chrono::milliseconds;

class Store final : public KeyStore {
 public:
  explicit Store(Held store) : store_(std::move(store)) {}

  void Set(const std::string& key, const std::string& value) override {
    store_.Call("set", key, value);
  }
  std::string Peek(const std::string& key) override {
    return store_.Call<std::string>("peek", key);
  }

 private:
  const Held store_;
};

class Group final : public ProcessGroup {
 public:
  Group(Held group, DLDevice device) : group_(std::move(group)), device_(device) {}

  Work AllReduce(const View& values) override {
    return Awaiting(group_.Call<Held>("all_reduce", ViewOn{values, device_}));
  }
  Work AllGather(const View& own, const View& all) override {
    return Awaiting(group_.Call<Held>("all_gather", own, all));
  }
  void Abort() override {
    if (Py_IsInitialized() != 0) group_.Call("abort");
  }

 private:
  static Work Awaiting(const Held& work) {
    return [work](milliseconds patience) { return work.Call<bool>(nullptr, patience); };
  }

  const Held group_;
  const DLDevice device_;
};

class Groups final : public ProcessGroups {
 public:
  Groups(Held groups, DLDevice device) : groups_(std::move(groups)), device_(device) {}

  std::string IdentifyGpu() override { return groups_.Call<std::string>("identify_gpu"); }
  void OpenStore(const std::string& host, int port, int listener, milliseconds timeout) override {
    groups_.Call("open_store", host, port, listener, timeout);
  }
  std::shared_ptr<ProcessGroup> ConnectHosts(const std::string& name, const Member& self) override {
    return std::make_shared<Group>(
        groups_.Call<Held>("connect_hosts", name, self.rank, self.size, self.address, self.timeout),
        DLDevice{kDLCPU, 0});
  }
  std::shared_ptr<ProcessGroup> ConnectGpus(const Member& self) override {
    return std::make_shared<Group>(
        groups_.Call<Held>("connect_gpus", self.rank, self.size, self.timeout), device_);
  }

 private:
  const Held groups_;
  const DLDevice device_;
};

}  // namespace

std::unique_ptr<KeyStore> OpenPyTorchStore(const std::string& host, int port,
                                           milliseconds timeout) {
  const py::gil_scoped_acquire acquire;
  return std::make_unique<Store>(Held(py::module_::import("shardline._torch.groups"))
                                     .Call<Held>("Store", host, port, timeout));
}

std::shared_ptr<ProcessGroups> MakeProcessGroups(Held groups, DLDevice device) {
  return std::make_shared<Groups>(std::move(groups), device);
}

}  // namespace shardline::python
