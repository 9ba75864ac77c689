// Job::share_port, through the store that torchrun's agent or the program's own group serves.

#include <chrono>
#include <string>
#include <thread>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "common/endpoint.h"
#include "common/mutex.h"
#include "worker/catching.h"
#include "worker/job.h"

namespace shardline {
namespace {

constexpr std::chrono::milliseconds kPoll(10);

absl::StatusOr<int> SharePort(const Cluster& cluster, int port, const std::stop_token& interrupt) {
  const Deadline deadline = After(cluster.timeouts.start);
  absl::StatusOr<int> shared = Catching([&]() -> absl::StatusOr<int> {
    c10d::TCPStore connection(HostOf(cluster.meeting),
                              {.port = static_cast<uint16_t>(PortOf(cluster.meeting)),
                               .timeout = absl::ToChronoMilliseconds(cluster.timeouts.start)});
    c10d::Store& store = connection;
    // The store outlives a restart of the trainers, which gives them another `job`.
    const std::string key = "shardline/port/" + cluster.job;
    if (cluster.index == 0) store.set(key, std::to_string(port));
    while (!store.check({key})) {
      if (interrupt.stop_requested()) return Interruption();
      if (Now() > deadline) return Failure("it has not come");
      std::this_thread::sleep_for(kPoll);
    }
    return std::stoi(store.get_to_str(key));
  });
  if (shared.ok()) return shared;
  return Failure("could not meet trainer 0 through torchrun's store at ", cluster.meeting,
                 " within ", cluster.timeouts.start,
                 " (SHARDLINE_START_TIMEOUT): ", shared.status().message());
}

[[maybe_unused]] const bool kRegistered = (Job::share_port = SharePort) != nullptr;

}  // namespace
}  // namespace shardline
