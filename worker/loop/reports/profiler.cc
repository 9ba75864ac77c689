#include "worker/loop/reports/profiler.h"

#include <torch/csrc/autograd/profiler_kineto.h>

#include <set>
#include <utility>

#include "common/catching.h"
#include "common/log.h"

namespace shardline {
namespace {

namespace kineto = torch::autograd::profiler;
using torch::profiler::impl::ActivityType;

}  // namespace

Profiler::~Profiler() {
  if (!running_) return;
  Catching([] {
    kineto::disableProfiler();
    return absl::OkStatus();
  }).IgnoreError();
}

absl::Status Profiler::Start(c10::Device device) {
  if (running_) return absl::OkStatus();
  return Catching([&] {
    const kineto::ProfilerConfig config(kineto::ProfilerState::KINETO);
    std::set activities = {ActivityType::CPU};
    if (device.is_cuda()) activities.insert(ActivityType::CUDA);
    kineto::prepareProfiler(config, activities);
    kineto::enableProfiler(config, activities);
    running_ = true;
    return absl::OkStatus();
  });
}

void Profiler::Finish(const std::filesystem::path& trace) {
  if (!std::exchange(running_, false)) return;
  const absl::Status saved = Catching([&] {
    kineto::disableProfiler()->save(trace);
    return absl::OkStatus();
  });
  if (!saved.ok()) LogWarning("cannot write ", trace.string(), ": ", saved.message());
}

}  // namespace shardline
