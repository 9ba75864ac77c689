#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <list>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/sync/bridge.h"

namespace shardline {

// The lookups in one of a model's embeddings, and the gradients that they have been given since
// the last step. Its functions may throw.
class EmbeddingRows {
 public:
  class Sink;

  // `bridge` must outlive it.
  EmbeddingRows(Bridge& bridge, size_t index, Model::Embedding table);

  const std::string& name() const { return table_.name; }

  absl::StatusOr<at::Tensor> Lookup(const at::Tensor& ids);
  absl::Status Prefetch(const at::Tensor& ids);
  // Returns `rows`, those of `ids`, such that a backward pass through them adds to the gradient.
  at::Tensor Track(std::vector<uint64_t> ids, at::Tensor rows);

  OwnedRows TakeGradient();
  // Call it when the weights have changed. Unless `stale_will_do`, what was prefetched is fetched
  // anew.
  void Renew(bool stale_will_do);

 private:
  struct Request {
    std::vector<uint64_t> ids;
    bool training = false;
    at::Tensor rows;
    // Null before the start.
    std::unique_ptr<Bridge::Fetch> fetch;
  };

  absl::Status Describe(const at::Tensor& ids, Request& request) const;
  void Start(Request& request);

  Bridge& bridge_;
  const size_t index_;
  const Model::Embedding table_;
  // Shared with the backward passes, which may outlive this object.
  const std::shared_ptr<Sink> sink_;
  // Oldest first.
  std::list<Request> prefetched_;
  // There has been a lookup for the coming step, so a prefetch is probably for the one after.
  bool in_step_ = false;
};

}  // namespace shardline
