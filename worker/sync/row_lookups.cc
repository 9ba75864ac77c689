#include "worker/sync/row_lookups.h"

#include <algorithm>

namespace shardline {

// Beyond this many for an embedding, the oldest is taken to be unwanted.
constexpr int64_t kMaxPrefetched = 8;

std::vector<RowsView> RowsOf(const Lookup& lookup, std::span<const int64_t> embeddings,
                             const int64_t* distinct, float* rows) {
  std::vector<RowsView> parts;
  for (size_t t = 0; t < lookup.table_count(); ++t) {
    if (embeddings[t] < 0) continue;
    parts.push_back({static_cast<size_t>(embeddings[t]), lookup.IdsOf(t, distinct)});
    if (rows == nullptr) continue;
    parts.back().values = {rows + lookup.tables[t].first_float,
                           rows + lookup.tables[t + 1].first_float};
  }
  return parts;
}

void RowLookups::Start(Request& request) {
  request.fetch.reset();
  request.fetch = bridge_.StartFetch(Bridge::Dense::kNone, request.parts, request.training);
}

void RowLookups::Prefetch(std::span<const RowsView> wanted, bool training) {
  if (wanted.empty()) return;
  const auto first = [](const Request& request) { return request.parts[0].embedding; };
  if (std::ranges::count(prefetched_, wanted[0].embedding, first) == kMaxPrefetched)
    prefetched_.erase(std::ranges::find(prefetched_, wanted[0].embedding, first));
  Request& request = prefetched_.emplace_back();
  request.training = training;
  bool for_later_step = false;
  for (const auto& [embedding, ids, unused] : wanted) {
    OwnedRows& own = request.memory.emplace_back();
    own.ids.assign(ids.begin(), ids.end());
    own.values.resize(ids.size() * bridge_.view().layout().embeddings[embedding].dim);
    request.parts.push_back({embedding, own.ids, own.values});
    for_later_step |= in_step_[embedding];
  }
  if (!for_later_step || bridge_.MayFetchEarly()) Start(request);
}

absl::Status RowLookups::Fetch(std::span<const RowsView> wanted, bool training) {
  for (const RowsView& part : wanted)
    in_step_[part.embedding] = in_step_[part.embedding] || training;
  const auto same = [](const RowsView& a, const RowsView& b) {
    return a.embedding == b.embedding && std::ranges::equal(a.ids, b.ids);
  };
  const auto found = std::ranges::find_if(prefetched_, [&](const Request& other) {
    return other.training == training && std::ranges::equal(other.parts, wanted, same);
  });
  if (found == prefetched_.end())
    return bridge_.Finish(*bridge_.StartFetch(Bridge::Dense::kNone, wanted, training));
  Request request = std::move(*found);
  prefetched_.erase(found);
  if (request.fetch == nullptr) Start(request);
  RETURN_IF_ERROR(bridge_.Finish(*request.fetch));
  for (size_t i = 0; i < wanted.size(); ++i)
    std::ranges::copy(request.parts[i].values, wanted[i].values.begin());
  return absl::OkStatus();
}

void RowLookups::Renew(bool stale_will_do) {
  in_step_.assign(in_step_.size(), false);
  for (Request& request : prefetched_) {
    if (!stale_will_do || request.fetch == nullptr) Start(request);
  }
}

}  // namespace shardline
