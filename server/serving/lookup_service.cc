#include "server/serving/lookup_service.h"

#include "absl/strings/str_join.h"
#include "common/catching.h"
#include "common/limits.h"
#include "common/machine.h"
#include "proto/pserver.grpc.pb.h"
#include "rpc/channel.h"

namespace shardline {
namespace {

class StatusService final : public proto::ParameterServer::Service {
 public:
  StatusService(const LookupService& lookups, std::string token)
      : lookups_(lookups), token_(std::move(token)) {}

 private:
  grpc::Status Report(grpc::ServerContext* context, const proto::ReportRequest*,
                      proto::ShardStatus* response) override {
    const absl::Status admitted = CheckToken(token_, *context);
    if (admitted.ok()) *response = lookups_.Report();
    return ToGrpc(admitted);
  }

  grpc::Status Join(grpc::ServerContext*, const proto::JoinRequest*,
                    proto::JoinResponse*) override {
    return ToGrpc(BadInput(
        "it is `shardline serve`, which takes no trainers; read it with shardline.connect"));
  }

  const LookupService& lookups_;
  const std::string token_;
};

}  // namespace

std::unique_ptr<grpc::Service> LookupService::MakeStatusService() const {
  return std::make_unique<StatusService>(*this, token_);
}

absl::StatusOr<std::shared_ptr<const ServedCheckpoint>> LookupService::Admit(
    const grpc::ServerContext& context) const {
  RETURN_IF_ERROR(CheckToken(token_, context));
  if (auto served = follower_.current()) return served;
  return absl::UnavailableError("it has not read a checkpoint yet");
}

grpc::Status LookupService::Describe(grpc::ServerContext* context, const lookup::DescribeRequest*,
                                     lookup::DescribeResponse* response) {
  const auto served = Admit(*context);
  if (!served.ok()) return ToGrpc(served.status());
  response->set_shard(follower_.place().index);
  response->set_shards(follower_.place().count);
  *response->mutable_version() = (*served)->version;
  for (const auto& [name, table] : (*served)->tables) {
    lookup::DescribeResponse::Table& described = *response->add_tables();
    described.set_name(name);
    described.set_dim(table->saved().spec().dim());
    described.set_rows(table->saved().rows());
  }
  return grpc::Status::OK;
}

grpc::Status LookupService::Pull(grpc::ServerContext* context, const lookup::PullRequest* request,
                                 lookup::PullResponse* response) {
  return ToGrpc(Catching([&]() -> absl::Status {
    ASSIGN_OR_RETURN(const auto served, Admit(*context));
    return Gather(*served, *request, *response);
  }));
}

absl::Status LookupService::Gather(const ServedCheckpoint& served,
                                   const lookup::PullRequest& request,
                                   lookup::PullResponse& response) {
  if (request.parts_size() > kMaxTables)
    return BadInput("a pull has at most ", kMaxTables, " parts");
  *response.mutable_version() = served.version;
  int64_t bytes = 0;
  for (const lookup::PullRequest::Part& part : request.parts()) {
    const auto found = served.tables.find(part.table());
    if (found == served.tables.end()) {
      return BadInput(served.version.name(), " has no table ", part.table(), "; it has ",
                      absl::StrJoin(served.tables, ", ", [](std::string* out, const auto& entry) {
                        *out += entry.first;
                      }));
    }
    const std::span<const uint64_t> ids(part.ids().data(), part.ids_size());
    const int dim = found->second->saved().spec().dim();
    bytes += static_cast<int64_t>(ids.size() * dim * sizeof(float));
    if (bytes > kMaxAnswerBytes)
      return BadInput("the answer to one pull is at most ", kMaxAnswerBytes >> 20, " MB");
    RETURN_IF_ERROR(follower_.place().CheckOwns(ids));
    lookup::PullResponse::Part& rows = *response.add_parts();
    rows.set_dim(dim);
    if (ids.empty()) continue;
    rows.mutable_values()->Reserve(part.ids_size() * dim);
    found->second->Gather(ids, rows.mutable_values()->AddNAlreadyReserved(part.ids_size() * dim));
    pulled_rows_ += part.ids_size();
  }
  ++pulls_;
  return absl::OkStatus();
}

proto::ShardStatus LookupService::Report() const {
  proto::ShardStatus status;
  status.set_shard(follower_.place().index);
  status.set_shards(follower_.place().count);
  status.set_uptime_seconds(absl::ToDoubleSeconds(Since(started_)));
  status.set_resident_bytes(ResidentMemory());
  status.mutable_traffic()->set_pulls(pulls_);
  status.mutable_traffic()->set_pulled_rows(pulled_rows_);
  *status.mutable_serving() = follower_.status();
  const auto served = follower_.current();
  if (served == nullptr) return status;
  for (const auto& [name, table] : served->tables) {
    proto::ShardStatus::Table& described = *status.add_tables();
    described.set_name(name);
    described.set_rows(table->rows());
    described.set_bytes(table->bytes());
    described.set_updates(table->saved().updates());
  }
  return status;
}

}  // namespace shardline
