#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "shardline/distribute_options.h"
#include "worker/sync/model_view.h"

namespace shardline {

// Floats for some of a model's dense weights, one after another in one buffer. Each weight has room
// for whole slices, as its table stores it.
class Packed {
 public:
  Packed() = default;
  // `members` are places in `layout`, which must outlive it. The caller then sets `buffer`.
  Packed(const WeightLayout& layout, std::vector<size_t> members);

  const std::vector<size_t>& members() const { return members_; }
  size_t bytes() const { return floats_ * sizeof(float); }
  size_t start(size_t index) const { return starts_[index]; }
  std::span<float> operator[](size_t index) const {
    return buffer.As<float>().subspan(starts_[index], layout_->dense[index].size);
  }

  Buffer buffer;

 private:
  const WeightLayout* layout_ = nullptr;
  std::vector<size_t> members_;
  std::vector<size_t> starts_;
  size_t floats_ = 0;
};

// The floats of a weight's slices, with the padding of the last.
int64_t PaddedSize(const WeightLayout::Dense& dense);
// The places of the dense weights that pass `test`, or of all.
std::vector<size_t> DenseWhere(
    const WeightLayout& layout, absl::FunctionRef<bool(size_t)> test = [](size_t) { return true; });

// Brings `source(index)` of each member to the host, with zeros for padding. Waits for the device.
absl::StatusOr<Packed> Download(ModelView& view, std::vector<size_t> members,
                                absl::FunctionRef<CopyTask(size_t)> source);
// The same for the values of all weights.
absl::StatusOr<Packed> Download(ModelView& view);
// Gives the model's tensors the values that are on its device. The summaries are by dense weight.
Summaries Assign(ModelView& view, const Packed& on_device);
// The same from the host.
Summaries Upload(ModelView& view, Packed on_host);

// That of a table whose rows become the negated gradients that are pushed: w = 0 * w - g.
inline UpdateRule ReplacingRule() { return {Sgd{.lr = 1}, {.rate = 1, .decoupled = true}}; }
// A statistic is replaced rather than updated. Stale changes could take a variance below zero.
TensorOptions TensorOptionsOf(const WeightLayout::Dense& dense, const UpdateRule& rule);

}  // namespace shardline
