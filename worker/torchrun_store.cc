#include "worker/torchrun_store.h"

#include <string>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "common/endpoint.h"
#include "worker/catching.h"

namespace shardline {

absl::StatusOr<int> SharePortThroughTorchrun(const Cluster& cluster, int port) {
  absl::StatusOr<int> shared = Catching([&]() -> absl::StatusOr<int> {
    c10d::TCPStore connection(HostOf(cluster.meeting),
                              {.port = static_cast<uint16_t>(PortOf(cluster.meeting)),
                               .timeout = absl::ToChronoMilliseconds(cluster.timeouts.start)});
    c10d::Store& store = connection;
    // The store outlives a restart of the trainers, which gives them another `job`.
    const std::string key = "shardline/port/" + cluster.job;
    if (cluster.index == 0) store.set(key, std::to_string(port));
    return std::stoi(store.get_to_str(key));
  });
  if (shared.ok()) return shared;
  return Failure("could not meet trainer 0 through torchrun's store at ", cluster.meeting,
                 " within ", cluster.timeouts.start,
                 " (SHARDLINE_START_TIMEOUT): ", shared.status().message());
}

}  // namespace shardline
