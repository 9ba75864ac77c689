#include "server/coordination/stalls.h"

#include <algorithm>

#include "server/coordination/membership.h"

namespace shardline {

constexpr absl::Duration kReportLasts = absl::Seconds(2);

void Stalls::Hear(const proto::Caller& caller) {
  if (caller.direct_gathers() == 0) return;
  MutexLock lock(mutex_);
  trainers_[caller.rank()].gathers = caller.direct_gathers();
}

std::vector<int> Stalls::Report(const proto::Caller& caller) {
  MutexLock lock(mutex_);
  trainers_[caller.rank()] = {caller.direct_gathers(), caller.direct_gathers(),
                              After(kReportLasts)};
  return Behind(caller.direct_gathers());
}

void Stalls::DescribeWaits(proto::ShardStatus& status) {
  MutexLock lock(mutex_);
  const int64_t last = std::ranges::max(trainers_, {}, &Trainer::gathers).gathers;
  std::vector<int> waiting;
  for (int rank = 0; rank < std::ssize(trainers_); ++rank) {
    if (trainers_[rank].stalled_in == last && Now() < trainers_[rank].until)
      waiting.push_back(rank);
  }
  AddWait(waiting, Behind(last), "to come for a step", status);
}

std::vector<int> Stalls::Behind(int64_t gathers) const {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(trainers_); ++rank) {
    if (trainers_[rank].gathers < gathers) ranks.push_back(rank);
  }
  return ranks;
}

}  // namespace shardline
