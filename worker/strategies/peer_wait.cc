#include "worker/strategies/peer_wait.h"

#include <future>
#include <thread>
#include <utility>

#include "worker/torch/catching.h"

namespace shardline {

std::chrono::milliseconds CollectiveTimeout(const Cluster& cluster) {
  return absl::ToChronoMilliseconds(cluster.timeouts.progress + cluster.timeouts.heartbeat);
}

absl::Status ExplainCollectiveError(Job& job, const absl::Status& error) {
  const Deadline deadline = After(2 * job.cluster().timeouts.heartbeat);
  while (Now() < deadline) {
    RETURN_IF_ERROR(job.client().StopRequested().status());
    std::this_thread::sleep_for(kPeerPoll);
  }
  return WithContext(error, "a collective operation failed");
}

absl::Status AwaitPeers(Job& job, std::function<void()> work) {
  std::packaged_task<void()> task(std::move(work));
  std::future<void> done = task.get_future();
  std::thread(std::move(task)).detach();
  const Deadline deadline = After(absl::FromChrono(CollectiveTimeout(job.cluster())));
  while (done.wait_for(kPeerPoll) != std::future_status::ready) {
    RETURN_IF_ERROR(job.client().StopRequested().status());
    if (Now() > deadline) return Failure("a collective operation timed out with every peer alive");
  }
  const absl::Status outcome = Catching([&] {
    done.get();
    return absl::OkStatus();
  });
  return outcome.ok() ? outcome : ExplainCollectiveError(job, outcome);
}

}  // namespace shardline
