#include "worker/loop/batch_loader.h"

#include <algorithm>
#include <span>

#include "common/random.h"
#include "common/status.h"

namespace shardline {

absl::StatusOr<StepBatches> BatchLoader::Next() {
  while (next_ < settings_.end && std::ssize(loading_) <= settings_.threads) {
    loading_.push_back(pool_.Submit([this, index = next_++] { return Load(request_(index)); }));
  }
  auto step = std::move(loading_.front());
  loading_.pop_front();
  return step.get();
}

absl::StatusOr<StepBatches> BatchLoader::Load(const Request& request) const {
  StepBatches step{.key = request.key};
  for (std::span<const int64_t> rest = request.samples; !rest.empty();) {
    const int64_t size = std::min(settings_.batch_size, std::ssize(rest));
    const uint64_t key = Key(request.key, step.sizes.size());
    ASSIGN_OR_RETURN(step.batches.emplace_back(),
                     model_.Load(settings_.split, rest.first(size), key));
    step.sizes.push_back(size);
    rest = rest.subspan(size);
  }
  return step;
}

}  // namespace shardline
