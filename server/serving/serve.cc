#include "server/serving/serve.h"

#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <future>
#include <memory>

#include "absl/time/clock.h"
#include "checkpoint/checkpoint_folder.h"
#include "cluster/endpoint.h"
#include "cluster/stop_signal.h"
#include "common/log.h"
#include "server/job_server.h"
#include "server/metrics_endpoint.h"
#include "server/serving/lookup_service.h"

namespace shardline {
namespace {

// A poll reads a link and a file's time.
constexpr absl::Duration kPollInterval = absl::Milliseconds(100);
// When cores are short, lookups get nine tenths of one that they share with reading a checkpoint.
constexpr int kReadingNiceness = 10;

// It lowers the priority of its thread for good.
absl::Status Follow(Follower& follower, JobServer& server, const ServeOptions& options,
                    absl::Duration patience) {
  const Deadline deadline = After(patience);
  for (follower.Poll(); follower.current() == nullptr; follower.Poll()) {
    if (Now() > deadline) {
      const std::string problem = follower.status().problem();
      return BadInput(options.checkpoints.string(), " has had no checkpoint to serve for ",
                      patience, " (SHARDLINE_START_TIMEOUT)", problem.empty() ? "" : ": ", problem);
    }
    absl::SleepFor(kPollInterval);
  }
  // Until now there was no lookup to finish, and SIGTERM has ended the process at once.
  CatchStopSignal();
  server.SetReady(true);
  setpriority(PRIO_PROCESS, syscall(SYS_gettid), getpriority(PRIO_PROCESS, 0) + kReadingNiceness);
  while (!StopSignalled()) {
    absl::SleepFor(kPollInterval);
    follower.Poll();
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Serve(Cluster cluster, const ServeOptions& options) {
  // The checkpoints may be still to come, but a folder that is not there is more likely a typing
  // error.
  const std::filesystem::path& path = options.checkpoints;
  const bool pointer = path.filename() == kBest || path.filename() == kLatest;
  if (!IsFolder(pointer ? std::filesystem::absolute(path).parent_path() : path) &&
      !Checkpoint::ExistsAt(path))
    return Checkpoint::Open(path).status();
  ASSIGN_OR_RETURN(cluster.credentials, cluster.credentials.ForServing());
  Follower follower(options.checkpoints, options.place);
  LookupService lookups(follower, cluster.credentials.token);
  const std::unique_ptr<grpc::Service> status_service = lookups.MakeStatusService();
  JobServer server;
  server.Add(lookups);
  server.Add(*status_service);
  RETURN_IF_ERROR(server.Listen(cluster, options.endpoint));
  server.SetReady(false);
  std::unique_ptr<MetricsEndpoint> metrics;
  if (options.metrics_port > 0) {
    ASSIGN_OR_RETURN(metrics, MetricsEndpoint::Start(HostOf(server.endpoint()),
                                                     options.metrics_port + options.place.index,
                                                     [&] { return lookups.Report(); }));
  }
  LogInfo("read-only pserver ", options.place.index, " of ", options.place.count, " at ",
          server.endpoint(), ", following ", options.checkpoints.string());
  RETURN_IF_ERROR(std::async(std::launch::async, [&] {
                    return Follow(follower, server, options, cluster.timeouts.start);
                  }).get());
  server.Stop();
  return cluster.OutcomeOfStop();
}

}  // namespace shardline
