#include "worker/collectives/peer_wait.h"

#include <thread>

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

absl::Status ExplainCollectiveError(Job& job, const absl::Status& error) {
  const Deadline deadline = After(2 * job.cluster().timeouts.heartbeat);
  const auto expired = [&] {
    std::this_thread::sleep_for(kPeerPoll);
    return Now() > deadline;
  };
  RETURN_IF_ERROR(AwaitPeers(job, expired, /*gathering=*/true));
  return WithContext(error, "a collective operation failed");
}

}  // namespace shardline
