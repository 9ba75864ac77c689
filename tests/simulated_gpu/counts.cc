// If SIMULATED_GPU_COUNTS is set, writes a line to the file of that name and ".PID" for each of the
// profiler's named ranges: its name, and then the launches, waits, bytes to the device and bytes to
// the host so far, first at its start and then at its end.
#include <ATen/record_function.h>
#include <inspection.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <fstream>

namespace shardline::simulated_gpu {
namespace {

using Counts = std::array<int64_t, 4>;

Counts Now() {
  const host_runtime::State& state = host_runtime::state();
  return {state.launches + state.fills, state.waits, state.bytes_to_device, state.bytes_to_host};
}

struct Began : at::ObserverContext {
  Counts counts = Now();
};

std::unique_ptr<at::ObserverContext> Begin(const at::RecordFunction&) {
  return std::make_unique<Began>();
}

void End(const at::RecordFunction& range, at::ObserverContext* began) {
  static std::ofstream file(std::getenv("SIMULATED_GPU_COUNTS") + ("." + std::to_string(getpid())));
  file << range.name();
  for (const Counts& counts : {static_cast<Began*>(began)->counts, Now()}) {
    for (int64_t count : counts) file << ' ' << count;
  }
  file << '\n' << std::flush;
}

[[maybe_unused]] const bool kCounting =
    std::getenv("SIMULATED_GPU_COUNTS") != nullptr &&
    at::addGlobalCallback(
        at::RecordFunctionCallback(Begin, End).scopes({at::RecordScope::USER_SCOPE})) != 0;

}  // namespace
}  // namespace shardline::simulated_gpu
