#include "server/rendezvous.h"

#include <utility>

#include "common/status.h"
#include "server/membership.h"

namespace shardline {

Rendezvous::Rendezvous(int trainers, absl::Duration timeout)
    : timeout_(timeout), present_(trainers, true), values_(trainers) {}

absl::StatusOr<proto::AllGatherResponse> Rendezvous::Meet(const proto::AllGatherRequest& request) {
  const Deadline deadline = After(timeout_);
  const int rank = request.caller().rank();
  MutexLock lock(mutex_);
  if (request.round() == round_) {
    if (!purpose_) purpose_ = request.purpose();
    if (*purpose_ != request.purpose()) {
      failure_.Update(Failure("trainer ", rank, " came for ", request.purpose(),
                              " while others wait for ", *purpose_));
      mutex_.NotifyAll();
      return failure_;
    }
    values_[rank] = request.value();
    FinishRoundIfComplete();
  }
  while (request.round() == round_) {
    RETURN_IF_ERROR(failure_);
    if (!mutex_.WaitUntil(deadline) && request.round() == round_) {
      return Failure("waited ", timeout_, " for ", NameTrainers(Awaited()), " to come for ",
                     request.purpose(), " (SHARDLINE_PROGRESS_TIMEOUT)");
    }
  }
  if (request.round() != round_ - 1) {
    return Failure("trainer ", rank, " came for ", request.purpose(), " as its meeting ",
                   request.round(), ", but the job is at meeting ", round_,
                   "; a trainer cannot be restarted on its own");
  }
  return last_answer_;
}

void Rendezvous::SetPresent(int rank, bool present) {
  MutexLock lock(mutex_);
  present_[rank] = present;
  FinishRoundIfComplete();
}

void Rendezvous::Abort(const absl::Status& cause) {
  MutexLock lock(mutex_);
  failure_.Update(cause);
  mutex_.NotifyAll();
}

std::vector<int> Rendezvous::Awaited() const {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(values_); ++rank) {
    if (present_[rank] && !values_[rank]) ranks.push_back(rank);
  }
  return ranks;
}

void Rendezvous::FinishRoundIfComplete() {
  if (!failure_.ok() || !purpose_ || !Awaited().empty()) return;
  last_answer_.Clear();
  for (std::optional<std::string>& value : values_) {
    last_answer_.add_values(std::exchange(value, std::nullopt).value_or(""));
  }
  purpose_.reset();
  ++round_;
  mutex_.NotifyAll();
}

}  // namespace shardline
