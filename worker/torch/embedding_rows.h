#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/sync/row_lookups.h"

namespace shardline {

// The lookups in a model's embeddings, and the gradients that they have been given since the last
// step. Its functions may throw.
class EmbeddingRows {
 public:
  class Sink;

  // As the arguments of EmbeddingBag::forward.
  struct Input {
    size_t embedding = 0;
    Pooling pooling = Pooling::kNone;
    at::Tensor ids;
    at::Tensor offsets;
    at::Tensor weights;
  };

  // `bridge` must outlive it.
  explicit EmbeddingRows(Bridge& bridge);

  // There must be an input.
  absl::StatusOr<std::vector<at::Tensor>> LookUp(std::span<const Input> inputs);
  absl::Status Prefetch(std::span<const Input> inputs);
  // Returns `rows`, those of `ids`, such that a backward pass through them adds to the gradient.
  at::Tensor Track(size_t embedding, std::vector<uint64_t> ids, at::Tensor rows);

  // By embedding.
  std::vector<OwnedRows> TakeGradients();
  void Renew(bool stale_will_do) { lookups_.Renew(stale_will_do); }

 private:
  const std::vector<Model::Embedding>& tables_;
  RowLookups lookups_;
  // Shared with the backward passes, which may outlive this object.
  const std::shared_ptr<Sink> sink_;
};

}  // namespace shardline
