#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "common/mutex.h"
#include "proto/graph.pb.h"
#include "server/table/shard_place.h"

namespace shardline {

struct Graph;

// A pserver's part of the job's graph. proto/graph.proto explains the calls. Thread-safe.
class GraphShard {
 public:
  explicit GraphShard(ShardPlace place) : place_(place) {}

  // The first call reads the files. Later ones must name the same graph.
  absl::StatusOr<proto::GraphSummary> Open(const proto::GraphSpec& spec);
  absl::StatusOr<proto::GraphAnswer> Query(const proto::GraphQuery& query);

 private:
  const ShardPlace place_;
  Mutex mutex_;
  proto::GraphSpec spec_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<const Graph> graph_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shardline
