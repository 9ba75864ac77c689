#include "server/replication/keeper.h"

#include <algorithm>
#include <new>

#include "absl/time/clock.h"
#include "common/log.h"
#include "rpc/shard.h"
#include "server/table/memory_limit.h"

namespace shardline {
namespace {

// A trainer that left while its pserver was away has told only the others.
void AddDepartures(const Notes& members, Notes& notes) {
  for (const auto& [key, note] : members) {
    const auto known = notes.find(key);
    if (!note.member().left() || known == notes.end()) continue;
    if (known->second.member().caller().incarnation() == note.member().caller().incarnation())
      known->second = note;
  }
}

}  // namespace

absl::Status Replaced() {
  return absl::UnavailableError("another process has taken the place of this pserver");
}

Keeper::Keeper(const Identity& own, Membership& membership, int threads)
    : lease_(HeartbeatInterval(own.cluster.timeouts.heartbeat)),
      membership_(membership),
      previous_(own, -1),
      mirror_({previous_.index(), static_cast<int>(own.cluster.pservers.size())},
              own.cluster.trainers, own.evicts, threads) {}

void Keeper::Start(const proto::Location& own) {
  if (thread_.joinable()) return;
  thread_ = std::thread([this, own] {
    absl::Status status = absl::UnavailableError("");
    try {
      while (absl::IsUnavailable(status) && !previous_.closed()) status = FollowOnce(own);
    } catch (const std::bad_alloc&) {
      status = OutOfMemory();
    }
    if (previous_.closed()) return;
    membership_.Fail(absl::IsFailedPrecondition(status)
                         ? Replaced()
                         : WithContext(status, "cannot keep a copy of " + previous_.name()));
  });
}

void Keeper::Stop() {
  previous_.Close();
  if (thread_.joinable()) thread_.join();
}

absl::Status Keeper::FollowOnce(const proto::Location& own) {
  Greeting greeting;
  *greeting.mutable_caller() = own;
  greeting.set_lease_ms(absl::ToInt64Milliseconds(lease_));
  int64_t claims = 0;
  Deadline free_from;
  {
    MutexLock lock(mutex_);
    mirror_.DropUnfinished();
    claims = claims_;
    free_from = claimed_lease_ends_;
    greeting.set_generation(previous_.location().generation());
    if (const std::optional<Share>& share = mirror_.share()) greeting.set_position(share->position);
  }
  absl::SleepFor(Until(free_from));

  absl::Status taken;
  const absl::Status called =
      previous_.Call(Neighbour::Method::kFollow, greeting,
                     [&](const proto::Change& change, CallingStream& stream) {
                       MutexLock lock(mutex_);
                       if (claims != claims_) return false;
                       if (change.has_welcome()) {
                         previous_.Learn(change.welcome().sender());
                         return true;
                       }
                       taken = mirror_.Take(change, [&](int64_t position) {
                         proto::ReplicaRequest request;
                         request.mutable_receipt()->set_position(position);
                         request.mutable_receipt()->set_sent_ns(change.sent_ns());
                         stream.Send(request);
                       });
                       promised_until_ = After(lease_);
                       NoteSize();
                       return taken.ok();
                     });
  MutexLock lock(mutex_);
  return claims != claims_ ? absl::UnavailableError("it has been replaced")
         : called.ok()     ? taken
                           : called;
}

void Keeper::NoteSize() {
  if (const std::optional<Share>& share = mirror_.share()) bytes_ = BytesOf(share->tables);
}

absl::Status Keeper::Claim(const Greeting& greeting, const proto::Location& own,
                           absl::FunctionRef<Notes()> members, ServingStream& stream) {
  if (previous_.closed()) return absl::UnavailableError("its job has ended");
  proto::Change first;
  proto::Change::Welcome& welcome = *first.mutable_welcome();
  std::optional<Share> share;
  {
    MutexLock lock(mutex_);
    const proto::Location before = previous_.location();
    if (claimant_ != greeting.job().caller().incarnation()) {
      if (greeting.caller().restarts() < before.restarts())
        return absl::FailedPreconditionError("a later process has claimed");
      claimant_ = greeting.job().caller().incarnation();
      ++claims_;
      claimed_lease_ends_ = promised_until_;
      proto::Location location = greeting.caller();
      // By the clock it is higher also where both pservers have forgotten the last. Trainers then
      // find the new one, and hear from it what has been lost.
      location.set_generation(std::max(before.generation() + 1, absl::ToUnixMicros(absl::Now())));
      previous_.TurnTo(location);
    }
    welcome.set_generation(previous_.location().generation());
    share = mirror_.share();
  }
  *welcome.mutable_sender() = own;
  welcome.set_has_share(share.has_value());
  if (!stream.Write(first) || !share) return absl::OkStatus();
  LogInfo("handing its share to a new ", previous_.name());
  AddDepartures(members(), share->notes);
  // The copy stands still until the caller has all of it, or another process has claimed it.
  SendShare(*share, [&](const proto::Change& change) {
    return previous_.location().generation() == welcome.generation() && stream.Write(change);
  });
  return absl::OkStatus();
}

void Keeper::Describe(proto::ShardStatus::Copies& copies) {
  *copies.mutable_previous() = previous_.location();
  copies.set_keeps_copy(bytes_ >= 0);
  copies.set_copy_bytes(std::max<int64_t>(bytes_, 0));
}

}  // namespace shardline
