#include "server/replication/feed.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "server/replication/mirror.h"

namespace shardline {
namespace {

// With nothing to send, it asks for a receipt this often within a lease.
constexpr int kRenewals = 4;

absl::Status Broken() { return absl::UnavailableError("the stream broke off"); }

}  // namespace

absl::Status Feed::Serve(const Greeting& greeting, const proto::Location& own,
                         grpc::ServerContext& context, ServingStream& stream) {
  const Call call{
      context, stream,
      std::clamp(absl::Milliseconds(greeting.lease_ms()), absl::Milliseconds(1), absl::Seconds(1))};
  {
    MutexLock lock(mutex_);
    if (stopped_) return absl::UnavailableError("its job has ended");
    SwitchTo(&call);
  }
  const absl::Cleanup leave = [&] {
    MutexLock lock(mutex_);
    if (current_ == &call) SwitchTo(nullptr);
  };
  outbox_.BeginEra();
  proto::Change first;
  *first.mutable_welcome()->mutable_sender() = own;
  if (!Send(call, first)) return Broken();
  const std::jthread receipts([&] { ReadReceipts(call); });
  const absl::Cleanup end_receipts = [&] { context.TryCancel(); };
  const bool resumes = greeting.generation() == own.generation() && greeting.has_position() &&
                       outbox_.HasAfter(greeting.position());
  return SendChanges(call, resumes ? std::optional(greeting.position()) : std::nullopt);
}

void Feed::SwitchTo(const Call* call) {
  if (current_ != nullptr) current_->context.TryCancel();
  current_ = call;
  pause_.reset();
}

void Feed::Stop() {
  MutexLock lock(mutex_);
  stopped_ = true;
  SwitchTo(nullptr);
}

bool Feed::Send(const Call& call, proto::Change& change) {
  {
    MutexLock lock(mutex_);
    if (current_ != &call) return false;
  }
  change.set_sent_ns(std::chrono::nanoseconds(Now().time_since_epoch()).count());
  return call.stream.Write(change);
}

absl::Status Feed::SendChanges(const Call& call, std::optional<int64_t> position) {
  while (true) {
    if (!position) {
      ASSIGN_OR_RETURN(position, SendWhole(call));
    }
    proto::Change renewal;
    renewal.set_position(*position);
    proto::Change change = outbox_.Next(*position, After(call.lease / kRenewals)).value_or(renewal);
    if (change.has_begin()) {
      position.reset();
      continue;
    }
    position = change.position();
    if (!SendChange(std::move(change), [&](proto::Change& piece) { return Send(call, piece); }))
      return Broken();
  }
}

absl::StatusOr<int64_t> Feed::SendWhole(const Call& call) {
  ASSIGN_OR_RETURN(ShardTables::Paused paused, tables_.Pause());
  {
    MutexLock lock(mutex_);
    if (current_ != &call) return Broken();
    pause_ = std::move(paused.pause);
  }
  if (!SendShare(paused.share, [&](proto::Change& piece) { return Send(call, piece); }))
    return Broken();
  MutexLock lock(mutex_);
  if (current_ == &call) pause_.reset();
  return paused.share.position;
}

void Feed::ReadReceipts(const Call& call) {
  for (proto::ReplicaRequest request; call.stream.Read(&request);) {
    const Deadline sent =
        std::min(Now(), Deadline(std::chrono::nanoseconds(request.receipt().sent_ns())));
    MutexLock lock(mutex_);
    if (current_ != &call) return;
    outbox_.NoteHeld(request.receipt().position(), sent + absl::ToChronoNanoseconds(call.lease));
  }
}

}  // namespace shardline
