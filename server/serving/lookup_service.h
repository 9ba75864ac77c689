#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <utility>

#include "proto/lookup.grpc.pb.h"
#include "server/serving/follower.h"

namespace shardline {

// Answers proto/lookup.proto from a follower's checkpoint, to callers that have the token.
class LookupService final : public lookup::Lookup::Service {
 public:
  // `follower` must outlive it.
  LookupService(const Follower& follower, std::string token)
      : follower_(follower), token_(std::move(token)) {}

  proto::ShardStatus Report() const;
  // Answers `shardline status`, and tells a trainer that this is not its pserver. It must not
  // outlive this service.
  std::unique_ptr<grpc::Service> MakeStatusService() const;

 private:
  grpc::Status Describe(grpc::ServerContext* context, const lookup::DescribeRequest* request,
                        lookup::DescribeResponse* response) override;
  grpc::Status Pull(grpc::ServerContext* context, const lookup::PullRequest* request,
                    lookup::PullResponse* response) override;

  absl::StatusOr<std::shared_ptr<const ServedCheckpoint>> Admit(
      const grpc::ServerContext& context) const;
  absl::Status Gather(const ServedCheckpoint& served, const lookup::PullRequest& request,
                      lookup::PullResponse& response);

  const Follower& follower_;
  const std::string token_;
  const Deadline started_ = Now();
  std::atomic<int64_t> pulls_ = 0;
  std::atomic<int64_t> pulled_rows_ = 0;
};

}  // namespace shardline
