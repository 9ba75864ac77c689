#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "cluster/cluster.h"
#include "rpc/shard.h"
#include "server/coordination/membership.h"
#include "server/coordination/rendezvous.h"
#include "server/coordination/save_barrier.h"
#include "server/coordination/stalls.h"

namespace shardline {

// Keeps a job's trainers together: it notices one that has died, passes on failures and requests to
// stop, and runs their barriers. In a job without pservers trainer 0 serves one. Otherwise each
// pserver is one, with rows as well. Thread-safe.
class Coordinator : public Coordination {
 public:
  // `loss` is as for Membership.
  explicit Coordinator(Cluster cluster, std::string loss = "it has been restarted");

  absl::StatusOr<proto::JoinResponse> Join(const proto::JoinRequest& request) override;
  absl::Status Leave(const proto::LeaveRequest& request) override;
  absl::StatusOr<bool> StopRequested(const proto::Caller& caller) override;
  absl::Status RequestStop(const proto::Caller& caller) override;
  absl::StatusOr<proto::ShardStatus> Report() override;
  absl::StatusOr<proto::AllGatherResponse> AllGather(
      const proto::AllGatherRequest& request) override;
  absl::StatusOr<proto::StallResponse> ReportStall(const proto::Caller& caller) override;
  absl::StatusOr<proto::BeginSaveResponse> BeginSave(
      const proto::BeginSaveRequest& request) override;
  absl::Status EndSave(const proto::EndSaveRequest& request) override;

  // AllGather and BeginSave, for a caller that holds no thread while it waits.
  Poll PollAllGather(const proto::AllGatherRequest& request, proto::AllGatherResponse& response,
                     const Waiter& waiter);
  Poll PollBeginSave(const proto::BeginSaveRequest& request, proto::BeginSaveResponse& response,
                     const Waiter& waiter);

  // Fails unless the caller speaks our protocol and means this job.
  absl::Status CheckSameJob(const proto::JoinRequest& request) const;
  // Takes a call as a sign of life. Fails if the caller is not a member or the job has failed.
  virtual absl::Status Admit(const proto::Caller& caller);
  // As RequestStop, but of the process's own accord.
  virtual void AskTrainersToStop() { stop_requested_ = true; }
  // As Membership::AwaitEnd, and then wakes every call that is waiting.
  absl::Status AwaitEnd();

  Membership& membership() { return membership_; }
  // Whether a trainer has left because it was asked to stop.
  bool left_unfinished() const { return left_unfinished_; }

 protected:
  // A pserver adds its own part to each of these.
  virtual absl::Status Record(const proto::Note& /*note*/) { return absl::OkStatus(); }
  virtual void RecordSaves(const proto::Note::Saves& /*saves*/) {}
  virtual void SetPresent(int rank, bool present) { rendezvous_.SetPresent(rank, present); }
  virtual void Abort(const absl::Status& cause);
  // Adds the trainers, and who waits for whom other than to save.
  virtual void DescribeTrainers(proto::ShardStatus& status);

  // Blocks until `poll` has filled in the response.
  template <typename Response, typename Ask>
  absl::StatusOr<Response> AwaitResponse(Ask poll) {
    Response response;
    RETURN_IF_ERROR(Await(After(cluster_.timeouts.progress),
                          [&](const Waiter& waiter) { return poll(response, waiter); }));
    return response;
  }

  int index() const { return cluster_.pservers.empty() ? 0 : cluster_.index; }
  int count() const { return std::max<int>(1, std::ssize(cluster_.pservers)); }

  const Cluster cluster_;
  Membership membership_;
  Rendezvous rendezvous_;
  Stalls stalls_;
  SaveBarrier save_barrier_;
  std::atomic<bool> stop_requested_ = false;
  std::atomic<uint64_t> instance_ = Nonce();

 private:
  const Deadline started_ = Now();
  std::atomic<bool> left_unfinished_ = false;
};

}  // namespace shardline
