#pragma once

#include <list>
#include <memory>
#include <span>
#include <vector>

#include "worker/sync/bridge.h"

namespace shardline {

// Fetches the rows of one of a model's embeddings, ahead of time if it is asked to.
class RowLookups {
 public:
  // `bridge` must outlive it.
  RowLookups(Bridge& bridge, size_t index) : bridge_(bridge), index_(index) {}

  // `training` says whether the rows may get a gradient.
  absl::Status Lookup(std::span<const uint64_t> ids, bool training, std::span<float> rows);
  void Prefetch(std::span<const uint64_t> ids, bool training);
  // Call it when the weights have changed. Unless `stale_will_do`, what was prefetched is fetched
  // anew.
  void Renew(bool stale_will_do);

 private:
  struct Request {
    std::vector<uint64_t> ids;
    bool training = false;
    Buffer rows;
    // Null before the start.
    std::unique_ptr<Bridge::Fetch> fetch;
  };

  std::unique_ptr<Bridge::Fetch> Start(RowsView wanted, bool training);
  void Start(Request& request);

  Bridge& bridge_;
  const size_t index_;
  // Oldest first.
  std::list<Request> prefetched_;
  // There has been a lookup for the coming step, so a prefetch is probably for the one after.
  bool in_step_ = false;
};

}  // namespace shardline
