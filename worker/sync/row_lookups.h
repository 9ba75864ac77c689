#pragma once

#include <list>
#include <memory>
#include <span>
#include <vector>

#include "ops/embedding/embedding.h"
#include "worker/sync/bridge.h"

namespace shardline {

// The ids of each table of `lookup`, with their part of `rows` unless that is null. `embeddings`
// has the number of each table in the model, or -1 to leave it out.
std::vector<RowsView> RowsOf(const Lookup& lookup, std::span<const int64_t> embeddings,
                             const int64_t* distinct, float* rows);

// Fetches rows of a model's embeddings, with one call to each pserver for all, and ahead of time if
// it is asked to.
class RowLookups {
 public:
  // `bridge` must outlive it.
  explicit RowLookups(Bridge& bridge)
      : bridge_(bridge), in_step_(bridge.view().layout().embeddings.size()) {}

  // `training` says whether the rows may get a gradient.
  absl::Status Fetch(std::span<const RowsView> wanted, bool training);
  // For a later Fetch of the same ids. It does not use the `values`.
  void Prefetch(std::span<const RowsView> wanted, bool training);
  // Call it when the weights have changed. Unless `stale_will_do`, what was prefetched is fetched
  // anew.
  void Renew(bool stale_will_do);

 private:
  struct Request {
    bool training = false;
    // These hold what `parts` refer to.
    std::list<OwnedRows> memory;
    std::vector<RowsView> parts;
    // Null before the start.
    std::unique_ptr<Bridge::Fetch> fetch;
  };

  void Start(Request& request);

  Bridge& bridge_;
  // Oldest first.
  std::list<Request> prefetched_;
  // By embedding: there has been a lookup for the coming step, so a prefetch is probably for the
  // one after.
  std::vector<bool> in_step_;
};

}  // namespace shardline
