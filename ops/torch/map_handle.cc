#include "ops/torch/map_handle.h"

#include <ATen/ops/from_blob.h>

#include <map>
#include <utility>

#include "common/mutex.h"

namespace shardline::ops {
namespace {

struct Registry {
  struct Entry {
    int64_t number;
    KernelMap map;
    at::Device device;
  };

  Mutex mutex;
  int64_t last ABSL_GUARDED_BY(mutex) = 0;
  std::map<int64_t, Entry> entries ABSL_GUARDED_BY(mutex);
};

// Never destroyed, as tensors may outlive static objects.
Registry& TheRegistry() {
  static Registry& registry = *new Registry;
  return registry;
}

}  // namespace

at::Tensor MakeHandle(KernelMap map, at::Device device) {
  Registry& registry = TheRegistry();
  MutexLock lock(registry.mutex);
  const int64_t number = ++registry.last;
  Registry::Entry& entry =
      registry.entries.emplace(number, Registry::Entry{number, std::move(map), device})
          .first->second;
  const auto forget = [&registry, number](void*) {
    MutexLock lock(registry.mutex);
    registry.entries.erase(number);
  };
  return at::from_blob(&entry.number, {1}, forget, at::kLong);
}

KernelMap MapOf(const at::Tensor& handle, at::Device device) {
  TORCH_CHECK(handle.is_cpu() && handle.scalar_type() == at::kLong && handle.numel() == 1,
              "expected the handle of a kernel map, got ", handle.toString(), handle.sizes());
  Registry& registry = TheRegistry();
  MutexLock lock(registry.mutex);
  const auto found = registry.entries.find(*handle.const_data_ptr<int64_t>());
  TORCH_CHECK(found != registry.entries.end() && found->second.device == device,
              "there is no such kernel map on ", device);
  return found->second.map;
}

}  // namespace shardline::ops
