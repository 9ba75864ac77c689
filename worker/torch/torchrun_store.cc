// Finding trainer 0 through the store that torchrun's agent or the program's own group serves.

#include <chrono>
#include <string>
#include <thread>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "cluster/endpoint.h"
#include "cluster/sockets.h"
#include "common/catching.h"
#include "common/mutex.h"
#include "worker/client/job.h"

namespace shardline {

constexpr std::chrono::milliseconds kPoll(10);

absl::StatusOr<int> SharePortThroughStore(const Cluster& cluster, int port,
                                          const std::stop_token& interrupt) {
  const Deadline deadline = After(cluster.timeouts.start);
  absl::StatusOr<int> shared = Catching([&]() -> absl::StatusOr<int> {
    c10d::TCPStore connection(HostOf(cluster.rendezvous),
                              {.port = static_cast<uint16_t>(PortOf(cluster.rendezvous)),
                               .timeout = absl::ToChronoMilliseconds(cluster.timeouts.start)});
    c10d::Store& store = connection;
    const std::string key = "shardline/port/" + cluster.job;
    if (cluster.index == 0) {
      store.set(key, std::to_string(port));
      return port;
    }
    // The store outlives a restart of the trainers, and no variable tells one start from the next.
    // But the port of an earlier start is closed.
    while (true) {
      const int stored = store.check({key}) ? std::stoi(store.get_to_str(key)) : 0;
      if (stored > 0 && IsListening(EndpointOf(HostOf(cluster.rendezvous), stored))) return stored;
      if (interrupt.stop_requested()) return Interruption();
      if (Now() > deadline) return Failure("it has not come");
      std::this_thread::sleep_for(kPoll);
    }
  });
  if (shared.ok()) return shared;
  return Failure("could not meet trainer 0 through torchrun's store at ", cluster.rendezvous,
                 " within ", cluster.timeouts.start,
                 " (SHARDLINE_START_TIMEOUT): ", shared.status().message());
}

}  // namespace shardline
