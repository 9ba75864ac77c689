#include "server/recovery.h"

#include <sys/stat.h>

#include <algorithm>
#include <system_error>
#include <utility>

#include "absl/time/clock.h"
#include "common/catching.h"
#include "common/log.h"
#include "common/random.h"

namespace shardline {
namespace {

namespace fs = std::filesystem;

constexpr absl::Duration kLockPoll = absl::Milliseconds(100);

// Jobs may share a folder. One with a name may come back at another address.
std::string FolderName(const Cluster& cluster) {
  const std::string& identity = cluster.job.empty() ? cluster.pservers[cluster.index] : cluster.job;
  const uint64_t key = Key(Fingerprint(identity), cluster.pservers.size(), cluster.trainers);
  return absl::StrCat(".pserver-", cluster.index, "-", absl::Hex(key, absl::kZeroPad16));
}

}  // namespace

Recovery::Recovery(LocalShard& shard, const Cluster& cluster, const fs::path& folder,
                   bool log_pushes, Replication* replication)
    : shard_(shard),
      replication_(replication),
      named_(!cluster.job.empty()),
      log_pushes_(log_pushes),
      patience_(cluster.restarts > 0 ? cluster.timeouts.start : absl::ZeroDuration()) {
  if (!folder.empty()) folder_ = RealPath(folder) / FolderName(cluster);
}

absl::Status Recovery::Claim() {
  RETURN_IF_ERROR(CreateFolder(folder_));
  // It has the job's rows.
  chmod(folder_.c_str(), S_IRWXU);
  for (const Deadline deadline = After(patience_);; absl::SleepFor(kLockPoll)) {
    absl::StatusOr<Descriptor> lock = LockFile(folder_ / Journal::kLockFile);
    if (!absl::IsAlreadyExists(lock.status())) {
      ASSIGN_OR_RETURN(lock_, std::move(lock));
      return absl::OkStatus();
    }
    if (Now() >= deadline)
      return Failure("another process is this pserver of this job: it holds ", folder_.string());
  }
}

absl::Status Recovery::Begin(std::function<void(bool)> set_ready) {
  set_ready_ = std::move(set_ready);
  if (const absl::Status claimed = folder_.empty() ? absl::OkStatus() : Claim(); !claimed.ok()) {
    if (log_pushes_ || !absl::IsInvalidArgument(claimed)) return claimed;
    WarnOfNoJournal(claimed);
  }
  MutexLock lock(mutex_);
  if (replication_ == nullptr && (!lock_.valid() || !Journal::ExistsIn(folder_)))
    return StartAfresh();
  state_ = State::kUndecided;
  if (replication_ != nullptr || named_ || log_pushes_) StartRestoring();
  return absl::OkStatus();
}

absl::Status Recovery::StartAfresh() {
  if (lock_.valid()) {
    Journal::Clear(folder_);
    RETURN_IF_ERROR(shard_.BeginJournal(folder_, log_pushes_));
  }
  state_ = State::kReady;
  return absl::OkStatus();
}

void Recovery::StartRestoring() {
  state_ = State::kRestoring;
  set_ready_(false);
  shard_.membership().Suspend();
  restored_ = std::async(std::launch::async, &Recovery::Restore, this);
}

absl::Status Recovery::RestoreFromJournal() {
  LogInfo("taking up the job whose journal is in ", folder_.string());
  absl::Status cause = WithContext(Catching([&] { return shard_.Restore(folder_, log_pushes_); }),
                                   "cannot go on after a restart");
  if (cause.ok() || absl::IsDataLoss(cause)) return cause;
  if (!log_pushes_) return StateLost(cause.message());
  return {cause.code(), absl::StrCat(cause.message(), "; to go back to a checkpoint, delete ",
                                     folder_.string(), " and the others like it")};
}

absl::Status Recovery::RestoreFromNeighbour() {
  ASSIGN_OR_RETURN(Share share, replication_->ClaimShare());
  RETURN_IF_ERROR(shard_.TakeOver(share));
  replication_->Open(share);
  return absl::OkStatus();
}

absl::Status Recovery::Restore() {
  absl::Status status = replication_ != nullptr ? Catching([&] { return RestoreFromNeighbour(); })
                                                : RestoreFromJournal();
  if (!status.ok()) shard_.membership().Fail(status);
  shard_.membership().Resume();
  MutexLock lock(mutex_);
  state_ = State::kReady;
  set_ready_(status.ok());
  return status;
}

absl::Status Recovery::Admit(bool joining) {
  MutexLock lock(mutex_);
  if (state_ == State::kUndecided && joining) RETURN_IF_ERROR(StartAfresh());
  if (state_ == State::kUndecided) StartRestoring();
  if (state_ == State::kReady) return absl::OkStatus();
  return absl::UnavailableError("it is still reading its rows");
}

proto::ShardStatus Recovery::Report() {
  proto::ShardStatus status = shard_.Report().value();
  if (replication_ != nullptr) *status.mutable_copies() = replication_->Describe();
  MutexLock lock(mutex_);
  status.set_restoring(state_ == State::kRestoring);
  return status;
}

void Recovery::AddNews(proto::HeartbeatResponse& news) {
  if (replication_ != nullptr) *news.mutable_previous() = replication_->previous();
}

void Recovery::End(const absl::Status& outcome) {
  std::shared_future<absl::Status> restored;
  {
    MutexLock lock(mutex_);
    restored = restored_;
    if (state_ == State::kUndecided) state_ = State::kReady;
  }
  if (replication_ != nullptr) replication_->StopClaiming();
  const bool unread = restored.valid() && !restored.get().ok();
  if (replication_ != nullptr) replication_->Stop();
  shard_.journal().Close();
  if (!lock_.valid()) return;
  const proto::ShardStatus status = shard_.Report().value();
  const bool has_pushes = unread || std::ranges::any_of(status.trainers(), [](const auto& trainer) {
                            return trainer.step() > 0;
                          });
  if (log_pushes_ && has_pushes && !outcome.ok() && !absl::IsDataLoss(outcome)) {
    LogInfo("keeping ", folder_.string(), ", from which this job goes on if it is started again");
    return;
  }
  Journal::Clear(folder_);
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

}  // namespace shardline
