#pragma once

#include <atomic>
#include <memory>
#include <set>
#include <thread>
#include <vector>

#include "proto/pserver.grpc.pb.h"
#include "server/async_service.h"
#include "server/durability/byte_budget.h"
#include "server/pserver_options.h"
#include "server/recovery.h"

namespace shardline {

// Serves the trainers' streams of pulls and pushes, on a fixed number of threads. A call that waits
// for the network, another trainer, a checkpoint or the next pserver holds none of them.
//
// A push is collected whole before it is applied. Those that find the push buffer in use are not
// read, so their trainers wait.
class RowServer final : public AsyncService {
 public:
  // `shard` and `recovery` must outlive it.
  RowServer(LocalShard& shard, Recovery& recovery, Cluster cluster, const PserverOptions& options);
  ~RowServer() override;

  void AddTo(grpc::ServerBuilder& builder) override;
  void Start() override;

 private:
  class Stream;

  // Waits for the next trainer's stream.
  void Accept();
  void Remove(Stream* stream);
  void Serve();
  void WatchDeadlines();

  LocalShard& shard_;
  Recovery& recovery_;
  const Cluster cluster_;
  ByteBudget push_budget_;
  std::atomic<int64_t> mapping_allowance_;
  proto::RowExchange::AsyncService service_;
  std::unique_ptr<grpc::ServerCompletionQueue> events_;

  Monitor mutex_;
  std::set<Stream*> streams_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  WaiterClock clock_;
  std::vector<std::thread> threads_;
};

}  // namespace shardline
