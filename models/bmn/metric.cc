#include "models/bmn/metric.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "models/bmn/labels.h"

namespace shardline::bmn {
namespace {

constexpr int kThresholds = 10;
constexpr int kMaxAverageNumber = 100;

double Threshold(int i) { return 0.5 + i * ((0.95 - 0.5) / (kThresholds - 1)); }

int64_t Share(int64_t count, double share) {
  return static_cast<int64_t>(std::min<double>(count, count * share));
}

}  // namespace

void Recall::Add(std::span<const Segment> truth, std::vector<Proposal> proposals) {
  proposals_ += proposals.size();
  if (truth.empty()) return;
  std::ranges::stable_sort(proposals, std::greater(), &Proposal::score);
  Group& group = groups_[std::ssize(proposals)];
  group.hits.resize(proposals.size());
  ++group.videos;
  for (const Segment& segment : truth) {
    ++segments_;
    int reached = 0;
    for (size_t rank = 0; rank < proposals.size(); ++rank) {
      const double iou = Iou(segment, proposals[rank].segment);
      for (; reached < kThresholds && iou >= Threshold(reached); ++reached) ++group.hits[rank];
    }
  }
}

// The organisers' arithmetic, in their order: its rounding leaves some AN a proposal short.
std::map<std::string, double> Recall::Score() const {
  if (segments_ == 0) return {};
  double allowance = 0;
  for (const auto& [count, group] : groups_) allowance += kMaxAverageNumber * group.videos;
  const double first_cut = allowance / std::max(proposals_, 1.0);
  double remaining = 0;
  for (const auto& [count, group] : groups_) remaining += group.videos * Share(count, first_cut);

  std::array<double, kMaxAverageNumber + 1> recall{};
  for (int number = 1; number <= kMaxAverageNumber; ++number) {
    const double share =
        number / double{kMaxAverageNumber} * (allowance / std::max(remaining, 1.0));
    for (const auto& [count, group] : groups_) {
      recall[number] += std::reduce(group.hits.begin(),
                                    group.hits.begin() + Share(Share(count, first_cut), share));
    }
    recall[number] *= 100 / (segments_ * kThresholds);
  }
  const double area = std::reduce(recall.begin(), recall.end()) - (recall[1] + recall.back()) / 2;
  std::map<std::string, double> scores = {{"auc", area / kMaxAverageNumber}};
  for (int number : {1, 5, 10, 100}) scores[absl::StrCat("ar@", number)] = recall[number];
  return scores;
}

std::vector<double> Recall::ToTally() const {
  std::vector<double> tally = {segments_, proposals_};
  for (const auto& [count, group] : groups_) {
    tally.resize(2 + count * (count + 1) / 2);
    tally.push_back(group.videos);
    tally.insert(tally.end(), group.hits.begin(), group.hits.end());
  }
  return tally;
}

Recall Recall::FromTally(std::span<const double> tally) {
  Recall recall;
  recall.segments_ = tally[0];
  recall.proposals_ = tally[1];
  tally = tally.subspan(2);
  for (int64_t count = 0; !tally.empty(); tally = tally.subspan(++count)) {
    recall.groups_[count] = {tally[0], {tally.begin() + 1, tally.begin() + 1 + count}};
  }
  return recall;
}

}  // namespace shardline::bmn
