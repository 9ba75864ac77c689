#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/statusor.h"
#include "proto/status.pb.h"

struct event_base;
struct evhttp;

namespace shardline {

// Serves a shard's status at /metrics in Prometheus's text format, on a thread of its own.
class MetricsEndpoint {
 public:
  using Source = std::function<proto::ShardStatus()>;

  static absl::StatusOr<std::unique_ptr<MetricsEndpoint>> Start(const std::string& host, int port,
                                                                Source source);

 private:
  void Serve(const std::stop_token& stop);

  Source source_;
  std::shared_ptr<event_base> events_;
  std::shared_ptr<evhttp> http_;
  std::jthread thread_;
};

}  // namespace shardline
