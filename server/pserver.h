#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "cluster/cluster.h"
#include "server/pserver_options.h"

namespace shardline {

// Serves `cluster`'s shard on threads of its own. If `cluster` has no pservers, it is only a place
// for the trainers to meet.
class Pserver {
 public:
  // Listens at `called_at`, or on that port of the cluster's `listen_host`. With port 0, any free
  // port is taken.
  static absl::StatusOr<std::unique_ptr<Pserver>> Start(Cluster cluster,
                                                        const std::string& called_at,
                                                        const PserverOptions& options = {});
  // Both wait until every trainer has left or the job has failed.
  ~Pserver();
  void AwaitEnd();

  int port() const;
  // Ends the job with `cause`.
  void Fail(const absl::Status& cause);
  // Leaves the trainers only a moment to hear how the job has ended.
  void Hurry();

 private:
  friend absl::Status RunPserver(const Cluster& cluster, const PserverOptions& options);
  struct Parts;

  explicit Pserver(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

// Is `cluster`'s pserver until every trainer has left or the job has failed. On SIGTERM it asks the
// trainers to stop, and serves on while they save.
absl::Status RunPserver(const Cluster& cluster, const PserverOptions& options = {});

}  // namespace shardline
