#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/sync/row_lookups.h"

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
  void Renew(bool stale_will_do) { lookups_.Renew(stale_will_do); }

 private:
  absl::StatusOr<std::vector<uint64_t>> OnHost(const at::Tensor& ids) const;

  RowLookups lookups_;
  const Model::Embedding table_;
  // Shared with the backward passes, which may outlive this object.
  const std::shared_ptr<Sink> sink_;
};

}  // namespace shardline
