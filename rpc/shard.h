// What a trainer can ask of a pserver or a coordinator, by role. server/ answers the calls, and
// worker/client/remote/remote_shard.h carries them to another process. proto/pserver.proto explains
// each. All are thread-safe.
#pragma once

#include <algorithm>
#include <cstdint>
#include <random>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "common/buffer.h"
#include "common/status.h"
#include "proto/pserver.pb.h"
#include "rpc/table_spec.h"
#include "rpc/wire.h"

namespace shardline {

inline constexpr int kProtocolVersion = 2;

// The rows in one message of a pull or a push. Small enough for sender and receiver to work at the
// same time and within their caches, large enough to hide the cost of a message.
inline constexpr int64_t kChunkBytes = 512 << 10;

// How far each trainer's stream may run ahead of a pserver. It shrinks as the trainers grow in
// number, so that they all together cannot fill the pserver's memory.
inline int WindowBytes(int trainers) {
  return std::clamp((64 << 20) / std::max(trainers, 1), 64 << 10, 2 << 20);
}
// The rows in a message that the pserver has not set room aside for: a push's first, or a pull's.
inline int64_t UnbudgetedChunkBytes(int trainers) {
  return std::min<int64_t>(kChunkBytes, WindowBytes(trainers));
}

// Of a stream's SharedBytes: how many slots it has, and the most that one holds. The slots are for
// a pull, the pushes that are queued and the one that is being packed.
inline constexpr int kSharedSlots = 4;
inline constexpr int64_t kMaxSharedBytes = 64 << 20;

// The phase whose first all-gather ends a job's set-up. See Client::BeginPhase.
inline constexpr int64_t kStartPhase = 1;

// How often a trainer sends heartbeats, given the silence that counts as its death.
inline absl::Duration HeartbeatInterval(absl::Duration timeout) {
  return std::min(timeout / 5, absl::Seconds(1));
}
// The silence after which another process may take a trainer's rank.
inline absl::Duration ReplaceableAfter(absl::Duration timeout) {
  return 3 * HeartbeatInterval(timeout);
}

// A value that no other process will draw, and not 0.
inline uint64_t Nonce() {
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>(1)(source);
}

// Who is in the job, and where they wait for each other.
class Coordination {
 public:
  virtual ~Coordination() = default;

  virtual absl::StatusOr<proto::JoinResponse> Join(const proto::JoinRequest& request) = 0;
  virtual absl::Status Leave(const proto::LeaveRequest& request) = 0;
  // Answers at once, if need be from the last heartbeat. An error if the job has failed.
  virtual absl::StatusOr<bool> StopRequested(const proto::Caller& caller) = 0;
  virtual absl::Status RequestStop(const proto::Caller& caller) = 0;
  virtual absl::StatusOr<proto::ShardStatus> Report() = 0;
  virtual absl::StatusOr<proto::AllGatherResponse> AllGather(
      const proto::AllGatherRequest& request) = 0;
  virtual absl::StatusOr<proto::StallResponse> ReportStall(const proto::Caller& caller) = 0;
  virtual absl::StatusOr<proto::BeginSaveResponse> BeginSave(
      const proto::BeginSaveRequest& request) = 0;
  virtual absl::Status EndSave(const proto::EndSaveRequest& request) = 0;
};

class TableService {
 public:
  // Takes the bytes of an answer from `offset` on. After a broken connection it starts again at 0.
  using Sink = absl::FunctionRef<absl::Status(size_t offset, std::string_view bytes)>;

  virtual ~TableService() = default;

  virtual absl::StatusOr<proto::OpenTableResponse> OpenTable(
      const proto::OpenTableRequest& request) = 0;
  virtual absl::StatusOr<proto::ScanResponse> Scan(const proto::ScanRequest& request) = 0;
  // The answer has `bytes`.
  virtual absl::Status Pull(proto::PullRequest request, size_t bytes, Sink sink) = 0;
  // Memory for a payload, from where it can be pushed without a copy.
  virtual Buffer Lend(size_t bytes) = 0;
  virtual absl::Status Push(const proto::PushHeader& header, const Buffer& payload) = 0;
  virtual absl::StatusOr<proto::AwaitOthersResponse> AwaitOthers(
      const proto::AwaitOthersRequest& request) = 0;
  // As in the last RowsReply.
  virtual int64_t stop_step() const = 0;
  // Sets Caller.acknowledged_step for the heartbeats.
  virtual void NoteAcknowledged(int64_t /*step*/) {}
};

class GraphService {
 public:
  virtual ~GraphService() = default;

  virtual absl::StatusOr<proto::GraphSummary> OpenGraph(const proto::OpenGraphRequest& request) = 0;
  virtual absl::StatusOr<proto::GraphAnswer> QueryGraph(
      const proto::QueryGraphRequest& request) = 0;
};

class CheckpointService {
 public:
  virtual ~CheckpointService() = default;

  virtual absl::StatusOr<proto::HoldResponse> Hold(const proto::HoldRequest& request) = 0;
  virtual absl::Status Save(const proto::SaveRequest& request) = 0;
  virtual absl::StatusOr<proto::SaveResponse> AwaitSave(const proto::AwaitSaveRequest& request) = 0;
  virtual absl::Status ConfirmSave(const proto::ConfirmSaveRequest& request) = 0;
  virtual absl::StatusOr<proto::LoadResponse> Load(const proto::LoadRequest& request) = 0;
  virtual absl::Status Commit(const proto::CommitRequest& request) = 0;
};

// One pserver, in this process or in another. A coordinator answers only the first.
class Shard {
 public:
  virtual ~Shard() = default;

  virtual Coordination& coordination() = 0;
  virtual TableService& rows() = 0;
  virtual GraphService& graph() = 0;
  virtual CheckpointService& checkpoints() = 0;
};

// Whether `request` covers a checkpoint's table.
inline bool IsLoaded(const proto::TableSpec& spec, const proto::LoadRequest& request) {
  using Load = proto::LoadRequest;
  if (spec.trainer_state() && request.weights_only()) return false;
  if (std::ranges::count(request.ignored(), spec.name()) > 0) return false;
  return request.tables() != (IsDense(spec) ? Load::SPARSE : Load::DENSE);
}

// Where trainer `rank` of `trainers` goes on from a checkpoint. If their number has changed, all
// begin at the lowest step that was saved, so that no step is left out.
inline int64_t ResumedStep(const proto::Manifest& manifest, int rank, int trainers) {
  const auto& steps = manifest.trainer_steps();
  return steps.size() == trainers ? steps[rank] : std::ranges::min(steps);
}

// The id in the manifest of the checkpoint that is saved under `token`.
inline std::string CheckpointId(uint64_t token) {
  return absl::StrCat(absl::Hex(token, absl::kZeroPad16));
}

inline proto::Wire ToProto(Wire wire) { return static_cast<proto::Wire>(wire); }

inline absl::StatusOr<Wire> FromProto(proto::Wire wire) {
  if (proto::Wire_IsValid(wire)) return static_cast<Wire>(wire);
  return BadInput("there is no wire type ", static_cast<int>(wire));
}

inline proto::Outcome ToOutcome(const absl::Status& status) {
  proto::Outcome outcome;
  outcome.set_code(static_cast<int>(status.code()));
  outcome.set_message(status.message());
  return outcome;
}

inline absl::Status FromOutcome(const proto::Outcome& outcome) {
  return {static_cast<absl::StatusCode>(outcome.code()), outcome.message()};
}

}  // namespace shardline
