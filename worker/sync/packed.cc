#include "worker/sync/packed.h"

#include <utility>

#include "rpc/routing.h"

namespace shardline {

int64_t PaddedSize(const WeightLayout::Dense& dense) {
  const TensorSlices slices("", dense.size);
  return slices.count() * slices.width();
}

Packed::Packed(const WeightLayout& layout, std::vector<size_t> members)
    : layout_(&layout), members_(std::move(members)), starts_(layout.dense.size()) {
  constexpr size_t kAlignment = kCacheLineBytes / sizeof(float);
  for (size_t index : members_) {
    starts_[index] = floats_;
    floats_ += (PaddedSize(layout.dense[index]) + kAlignment - 1) / kAlignment * kAlignment;
  }
}

std::vector<size_t> DenseWhere(const WeightLayout& layout, absl::FunctionRef<bool(size_t)> test) {
  std::vector<size_t> places;
  for (size_t i = 0; i < layout.dense.size(); ++i) {
    if (test(i)) places.push_back(i);
  }
  return places;
}

absl::StatusOr<Packed> Download(ModelView& view, std::vector<size_t> members,
                                absl::FunctionRef<CopyTask(size_t)> source) {
  Packed packed(view.layout(), std::move(members));
  if (packed.members().empty()) return packed;
  packed.buffer = view.device().Allocate(packed.bytes());
  std::vector<CopyTask> tasks;
  for (size_t i : packed.members()) {
    const WeightLayout::Dense& dense = view.layout().dense[i];
    const CopyTask task = source(i);
    tasks.push_back({task.from, packed[i].data(), dense.size, task.factor});
    tasks.push_back({nullptr, packed[i].data() + dense.size, PaddedSize(dense) - dense.size});
  }
  view.device().Copy(tasks);
  packed.buffer = view.device().ToHost(packed.buffer);
  RETURN_IF_ERROR(view.device().Wait());
  return packed;
}

absl::StatusOr<Packed> Download(ModelView& view) {
  return Download(view, DenseWhere(view.layout()),
                  [&](size_t i) { return CopyTask{view.values(i)}; });
}

Summaries Assign(ModelView& view, const Packed& on_device) {
  std::vector<CopyTask> tasks(view.layout().dense.size());
  for (size_t i : on_device.members())
    tasks[i] = {on_device[i].data(), view.values(i), std::ssize(on_device[i])};
  Summaries summaries = view.device().Copy(tasks);
  for (size_t i : on_device.members()) view.NoteWritten(i);
  return summaries;
}

Summaries Upload(ModelView& view, Packed on_host) {
  on_host.buffer = view.device().ToDevice(on_host.buffer);
  return Assign(view, on_host);
}

TensorOptions TensorOptionsOf(const WeightLayout::Dense& dense, const UpdateRule& rule) {
  const UpdateRule own = dense.statistic ? ReplacingRule() : rule;
  return {dense.name, dense.shape, own.optimizer, own.weight_decay, own.schedule};
}

}  // namespace shardline
