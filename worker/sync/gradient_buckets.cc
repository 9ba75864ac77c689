#include "worker/sync/gradient_buckets.h"

#include <algorithm>
#include <utility>

namespace shardline {

constexpr int kLongestPause = 1024;

Packed GradientBuckets::Arrange(const WeightLayout& layout) {
  std::vector<size_t> order = DenseWhere(layout);
  std::ranges::reverse(order);
  std::ranges::stable_partition(order, [&](size_t i) { return !layout.dense[i].statistic; });
  return {layout, std::move(order)};
}

GradientBuckets::GradientBuckets(ModelView& view, Collectives& collectives,
                                 const DistributeOptions& options)
    : view_(view),
      collectives_(collectives),
      starts_at_once_(
          !(view.layout().synchronized && options.sync_batch_norm && collectives.sums_on_device())),
      sums_(Arrange(view.layout())),
      arrivals_(view.layout().dense.size()) {
  sums_.buffer = collectives.buffer();
  const auto bucket_bytes = static_cast<size_t>(options.bucket_mb * (1 << 20));
  const std::vector<size_t>& members = sums_.members();
  for (size_t next = 1, bytes = 0; next <= members.size(); ++next) {
    bytes += sums_[members[next - 1]].size_bytes();
    if (next < members.size() &&
        (bytes < bucket_bytes || view.layout().dense[members[next]].statistic))
      continue;
    starts_.push_back(next);
    bytes = 0;
  }
  // The padding is summed too.
  view.device().Copy(
      {{{nullptr, sums_.buffer.As<float>().data(), std::ssize(sums_.buffer.As<float>())}}});
}

std::span<const size_t> GradientBuckets::MembersOf(size_t bucket) const {
  return std::span(sums_.members()).subspan(starts_[bucket], starts_[bucket + 1] - starts_[bucket]);
}

void GradientBuckets::NoteGradient(size_t index) {
  ++arrivals_[index];
  if (expected_.empty() || pause_ > 0) return;
  const auto complete = [&](size_t i) { return arrivals_[i] >= expected_[i]; };
  // The last bucket is complete only when there is nothing left to overlap.
  for (; filled_ + 1 < count() && std::ranges::all_of(MembersOf(filled_), complete); ++filled_) {
    std::vector<CopyTask> tasks;
    for (size_t i : MembersOf(filled_))
      tasks.push_back({view_.gradient(i), sums_[i].data(), std::ssize(sums_[i]), scale_});
    early_.push_back(view_.device().Copy(tasks));
  }
  if (starts_at_once_) Start(filled_);
}

Summaries GradientBuckets::Fill(std::vector<CopyTask> tasks, float scale) {
  terms_.assign(tasks.begin(), tasks.begin() + std::ssize(arrivals_));
  for (size_t i : sums_.members()) terms_[i].to = sums_[i].data();
  for (; filled_ < count(); ++filled_) {
    for (size_t i : MembersOf(filled_)) tasks[i] = terms_[i];
  }
  // Passes after a step without any, as after a join, need not lead to a step.
  expected_ = std::ranges::any_of(arrivals_, std::identity()) ? arrivals_ : std::vector<int>();
  scale_ = scale;
  std::ranges::fill(arrivals_, 0);
  Summaries summaries = view_.device().Copy(tasks);
  if (starts_at_once_) Start(filled_);
  return summaries;
}

bool GradientBuckets::Confirm(const Summaries& terms) {
  bool won = true;
  for (size_t bucket = 0; bucket < early_.size(); ++bucket) {
    for (size_t place = 0; size_t i : MembersOf(bucket))
      won &= early_[bucket][place++].checksum == terms[i].checksum;
  }
  early_.clear();
  return won;
}

void GradientBuckets::Start(size_t buckets) {
  for (; started_ < buckets; ++started_) {
    const std::span<const size_t> members = MembersOf(started_);
    const size_t first = sums_.start(members.front());
    collectives_.StartSum(first,
                          sums_.start(members.back()) + sums_[members.back()].size() - first);
  }
}

absl::Status GradientBuckets::Finish(bool again) {
  RETURN_IF_ERROR(collectives_.FinishSums());
  filled_ = started_ = 0;
  if (!again) {
    if (pause_ == 0) next_pause_ = 1;
    pause_ = std::max(0, pause_ - 1);
    return absl::OkStatus();
  }
  pause_ = std::exchange(next_pause_, std::min(2 * next_pause_, kLongestPause));
  view_.device().Copy(terms_);
  Start(count());
  started_ = 0;
  RETURN_IF_ERROR(view_.device().Wait());
  return collectives_.FinishSums();
}

}  // namespace shardline
