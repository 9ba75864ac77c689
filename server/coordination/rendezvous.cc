#include "server/coordination/rendezvous.h"

#include <algorithm>
#include <iterator>

#include "common/status.h"
#include "rpc/shard.h"
#include "server/coordination/membership.h"

namespace shardline {
namespace {

using Gather = proto::Note::Gather;

// A restarted trainer may be one phase behind the last that has ended, and one more is spare.
constexpr int kRecentPhases = 3;
// Beyond this, only the last of further all-gathers is kept.
constexpr int64_t kMaxKeptBytes = 32 << 20;
constexpr int64_t kOverheadBytes = 512;

int64_t BytesOf(const Gather& gather) { return kOverheadBytes + gather.ByteSizeLong(); }

proto::Note EmptyNoteFor(const Gather& gather) {
  proto::Note note;
  note.set_key(absl::StrCat("meeting ", gather.phase(), " ", gather.round()));
  return note;
}

}  // namespace

Rendezvous::Rendezvous(int trainers, absl::Duration timeout, Recorder record)
    : timeout_(timeout),
      record_(std::move(record)),
      awaited_(trainers),
      present_(trainers, true),
      values_(trainers) {}

Poll Rendezvous::AllGather(const proto::AllGatherRequest& request,
                           proto::AllGatherResponse& response, const Waiter& waiter) {
  const int rank = request.caller().rank();
  const Number number = {request.phase(), request.round()};
  if (request.phase() < 0 || request.round() < 1) return BadInput("there is no such all-gather");
  MutexLock lock(mutex_);
  if (!HasEnded(number)) {
    if (!open_) {
      open_.emplace().set_purpose(request.purpose());
      open_->set_phase(request.phase());
      open_->set_round(request.round());
    }
    if (open_->purpose() != request.purpose() || Number(open_->phase(), open_->round()) != number) {
      const bool same = open_->purpose() == request.purpose();
      failure_.Update(Failure("trainer ", rank, " came for ", request.purpose(),
                              " while others wait for ", open_->purpose(),
                              same ? " at another point of the job" : ""));
      waiters_.Wake();
      return failure_;
    }
    awaited_ -= IsAwaited(rank);
    values_[rank] = request.value();
    if (request.more()) open_->mutable_answer()->set_more(true);
    EndIfComplete();
  }
  if (!HasEnded(number)) {
    RETURN_IF_ERROR(failure_);
    if (!waiter.late()) return waiters_.Add(waiter);
    return Failure("waited ", timeout_, " for ", NameTrainers(Awaited()), " to come for ",
                   request.purpose(), " (SHARDLINE_PROGRESS_TIMEOUT)");
  }
  const auto found = ended_.find(number);
  if (found != ended_.end() && found->second.purpose() == request.purpose()) {
    response = found->second.answer();
    return absl::OkStatus();
  }
  return StateLost("trainer ", rank, " came for ", request.purpose(),
                   " at a point that the job has passed, and cannot rejoin it");
}

void Rendezvous::SetPresent(int rank, bool present) {
  MutexLock lock(mutex_);
  awaited_ -= IsAwaited(rank);
  present_[rank] = present;
  awaited_ += IsAwaited(rank);
  EndIfComplete();
}

int64_t Rendezvous::Withdraw(int rank) {
  MutexLock lock(mutex_);
  if (std::exchange(values_[rank], std::nullopt)) {
    awaited_ += IsAwaited(rank);
    if (open_ && open_->phase() == 0) return open_->round();
  }
  const auto later = ended_.lower_bound({1, 0});
  return later == ended_.begin() ? 0 : std::prev(later)->second.round();
}

int64_t Rendezvous::phase() {
  MutexLock lock(mutex_);
  return ended_.empty() ? 0 : ended_.rbegin()->second.phase();
}

absl::Status Rendezvous::CheckCanStep(int rank, int waiting_rank) {
  MutexLock lock(mutex_);
  if (!present_[rank])
    return Failure("trainer ", rank, " has left the job in the middle of training");
  if (!open_ || !values_[rank]) return absl::OkStatus();
  return Failure("trainer ", waiting_rank, " came for a step while others wait for ",
                 open_->purpose());
}

void Rendezvous::Restore(const Gather& gather) {
  MutexLock lock(mutex_);
  Keep(gather);
}

void Rendezvous::DescribeWaits(proto::ShardStatus& status) {
  MutexLock lock(mutex_);
  if (!open_) return;
  std::vector<int> waiting;
  for (int rank = 0; rank < std::ssize(values_); ++rank) {
    if (values_[rank]) waiting.push_back(rank);
  }
  AddWait(waiting, Awaited(), "to come for " + open_->purpose(), status);
}

void Rendezvous::Abort(const absl::Status& cause) {
  MutexLock lock(mutex_);
  failure_.Update(cause);
  waiters_.Wake();
}

bool Rendezvous::HasEnded(Number number) const {
  return !ended_.empty() && number <= ended_.rbegin()->first;
}

bool Rendezvous::IsAwaited(int rank) const { return present_[rank] && !values_[rank]; }

std::vector<int> Rendezvous::Awaited() const {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(values_); ++rank) {
    if (IsAwaited(rank)) ranks.push_back(rank);
  }
  return ranks;
}

void Rendezvous::EndIfComplete() {
  if (!failure_.ok() || !open_ || awaited_ > 0) return;
  proto::Note note = EmptyNoteFor(*open_);
  Gather& gather = *note.mutable_gather() = *std::exchange(open_, std::nullopt);
  auto& values = *gather.mutable_answer()->mutable_values();
  for (std::optional<std::string>& value : values_) {
    values.Add(std::exchange(value, std::nullopt).value_or(""));
  }
  while (values.size() > 1 && values[values.size() - 2] == values[values.size() - 1])
    values.RemoveLast();
  awaited_ = static_cast<int>(std::ranges::count(present_, true));
  // Written before anyone has the answer, as a restart could not work it out from the others alone.
  failure_ = record_(note);
  if (failure_.ok()) {
    Keep(std::move(gather));
    ForgetOldGathers();
  }
  waiters_.Wake();
}

void Rendezvous::Keep(Gather gather) {
  ended_bytes_ += BytesOf(gather);
  const Number number = {gather.phase(), gather.round()};
  ended_[number] = std::move(gather);
}

void Rendezvous::ForgetOldGathers() {
  if (ended_bytes_ > kMaxKeptBytes && ended_.size() > 1) Forget(std::prev(ended_.end(), 2));
  auto recent = ended_.end();
  for (int phases = 0; phases < kRecentPhases && recent != ended_.begin(); ++phases) {
    recent = ended_.lower_bound({std::prev(recent)->first.first, 0});
  }
  auto old = ended_.lower_bound({kStartPhase + 1, 0});
  while (old != ended_.end() && old->first < recent->first) Forget(old++);
}

void Rendezvous::Forget(Gathers::iterator gather) {
  failure_.Update(record_(EmptyNoteFor(gather->second)));
  ended_bytes_ -= BytesOf(gather->second);
  ended_.erase(gather);
}

}  // namespace shardline
