#include "worker/client/torchrun_store.h"

#include <chrono>
#include <string>
#include <thread>

#include "cluster/endpoint.h"
#include "cluster/sockets.h"
#include "common/catching.h"
#include "common/mutex.h"

namespace shardline {

constexpr std::chrono::milliseconds kPoll(10);

absl::StatusOr<int> SharePortThroughStore(StoreOpener* open, const Cluster& cluster, int port,
                                          const std::stop_token& interrupt) {
  const Deadline deadline = After(cluster.timeouts.start);
  absl::StatusOr<int> shared = Catching([&]() -> absl::StatusOr<int> {
    const std::unique_ptr<KeyStore> store =
        open(HostOf(cluster.rendezvous), PortOf(cluster.rendezvous),
             absl::ToChronoMilliseconds(cluster.timeouts.start));
    const std::string key = "shardline/port/" + cluster.job;
    if (cluster.index == 0) {
      store->Set(key, std::to_string(port));
      return port;
    }
    // The store outlives a restart of the trainers, and no variable tells one start from the next.
    // But the port of an earlier start is closed.
    while (true) {
      const int stored = std::stoi("0" + store->Peek(key));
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
