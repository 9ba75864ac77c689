#include "worker/collectives/peer_wait.h"

#include <future>
#include <thread>

#include "common/catching.h"
#include "common/status.h"
#include "server/coordination/membership.h"

namespace shardline {

std::chrono::milliseconds CollectiveTimeout(const Cluster& cluster) {
  return absl::ToChronoMilliseconds(cluster.timeouts.progress + cluster.timeouts.heartbeat);
}

absl::Status AwaitPeers(Job& job, absl::FunctionRef<bool()> done, bool gathering) {
  constexpr int kPollsPerReport = 5;
  const absl::Duration limit = job.cluster().timeouts.progress;
  const Deadline deadline = After(limit);
  std::vector<int> awaited;
  for (int polls = 0; !done(); ++polls) {
    RETURN_IF_ERROR(job.client().StopRequested().status());
    if (gathering && polls % kPollsPerReport == 0) {
      ASSIGN_OR_RETURN(awaited, job.client().ReportStall());
    }
    if (Now() < deadline) continue;
    return Failure("waited ", limit, " for ",
                   awaited.empty() ? "the device or the other trainers"
                                   : NameTrainers(awaited) + " to come for a step",
                   " (SHARDLINE_PROGRESS_TIMEOUT)");
  }
  return absl::OkStatus();
}

absl::Status AwaitGpu(Job& job, absl::FunctionRef<bool()> done) {
  return AwaitPeers(job, [&] {
    for (const Deadline end = Now() + kPeerPoll; !done(); std::this_thread::yield()) {
      if (Now() > end) return false;
    }
    return true;
  });
}

absl::Status ExplainCollectiveError(Job& job, const absl::Status& error) {
  const Deadline deadline = After(2 * job.cluster().timeouts.heartbeat);
  const auto expired = [&] {
    std::this_thread::sleep_for(kPeerPoll);
    return Now() > deadline;
  };
  RETURN_IF_ERROR(AwaitPeers(job, expired, /*gathering=*/true));
  return WithContext(error, "a collective operation failed");
}

absl::Status AwaitAside(Job& job, std::function<void()> work) {
  std::packaged_task<void()> task(std::move(work));
  std::future<void> done = task.get_future();
  std::thread(std::move(task)).detach();
  RETURN_IF_ERROR(
      AwaitPeers(job, [&] { return done.wait_for(kPeerPoll) == std::future_status::ready; }));
  const absl::Status outcome = Catching([&] {
    done.get();
    return absl::OkStatus();
  });
  return outcome.ok() ? outcome : ExplainCollectiveError(job, outcome);
}

}  // namespace shardline
