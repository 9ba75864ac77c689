#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "prometheus/exposer.h"
#include "proto/status.pb.h"

namespace shardline {

// Serves a shard's status at /metrics for Prometheus, on threads of its own, for as long as it
// lives.
class MetricsEndpoint {
 public:
  // It is called on those threads, for each request.
  using Source = std::function<proto::ShardStatus()>;

  static absl::StatusOr<std::unique_ptr<MetricsEndpoint>> Start(const std::string& host, int port,
                                                                Source source);

 private:
  std::shared_ptr<prometheus::Collectable> metrics_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace shardline
