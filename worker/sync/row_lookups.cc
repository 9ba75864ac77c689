#include "worker/sync/row_lookups.h"

#include <algorithm>

namespace shardline {

// Beyond this many, the oldest is taken to be unwanted.
constexpr size_t kMaxPrefetched = 8;

std::unique_ptr<Bridge::Fetch> RowLookups::Start(RowsView wanted, bool training) {
  std::vector<RowsView> by_embedding(index_ + 1);
  by_embedding.back() = wanted;
  return bridge_.StartFetch(Bridge::Dense::kNone, by_embedding, training);
}

void RowLookups::Start(Request& request) {
  request.fetch.reset();
  request.fetch = Start({request.ids, request.rows.As<float>()}, request.training);
}

void RowLookups::Prefetch(std::span<const uint64_t> ids, bool training) {
  if (prefetched_.size() == kMaxPrefetched) prefetched_.pop_front();
  const size_t floats = ids.size() * bridge_.view().layout().embeddings[index_].dim;
  prefetched_.push_back({{ids.begin(), ids.end()}, training, Buffer(floats * sizeof(float))});
  if (!in_step_ || bridge_.MayFetchEarly()) Start(prefetched_.back());
}

absl::Status RowLookups::Lookup(std::span<const uint64_t> ids, bool training,
                                std::span<float> rows) {
  in_step_ |= training;
  const auto found = std::ranges::find_if(prefetched_, [&](const Request& other) {
    return other.training == training && std::ranges::equal(other.ids, ids);
  });
  if (found == prefetched_.end()) return bridge_.Finish(*Start({ids, rows}, training));
  Request request = std::move(*found);
  prefetched_.erase(found);
  if (request.fetch == nullptr) Start(request);
  RETURN_IF_ERROR(bridge_.Finish(*request.fetch));
  std::ranges::copy(request.rows.As<float>(), rows.begin());
  return absl::OkStatus();
}

void RowLookups::Renew(bool stale_will_do) {
  in_step_ = false;
  for (Request& request : prefetched_) {
    if (!stale_will_do || request.fetch == nullptr) Start(request);
  }
}

}  // namespace shardline
