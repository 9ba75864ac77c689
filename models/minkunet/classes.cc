#include "models/minkunet/classes.h"

#include "common/status.h"

namespace shardline::minkunet {

absl::StatusOr<std::vector<int32_t>> Classes::ToTargets(std::span<const int32_t> labels) const {
  std::vector<int32_t> targets;
  targets.reserve(labels.size());
  for (int32_t label : labels) {
    const int32_t target =
        scheme == Scheme::kScanNet ? ScanNetClasses().FromRaw(label).value_or(kIgnored) : label;
    if (target < 0 || !IsScored(target)) {
      targets.push_back(kIgnored);
    } else if (target < count) {
      targets.push_back(target);
    } else {
      return BadInput("it has the label ", label, ", but --num_class is ", count,
                      "; raise that, or see --ignore_label and --classes");
    }
  }
  return targets;
}

int32_t Classes::ToLabel(int32_t target) const {
  if (scheme != Scheme::kScanNet || target == kIgnored) return target;
  return ScanNetClasses().classes[target].raw_ids[0];
}

bool Classes::IsScored(int32_t target) const {
  return ToLabel(target) != ignore_label && !(scheme == Scheme::kSemanticKitti && target == 0);
}

std::string Classes::Name(int32_t target) const {
  if (scheme == Scheme::kPlain) return absl::StrCat(target);
  const ClassMap& map = scheme == Scheme::kScanNet ? ScanNetClasses() : SemanticKittiClasses();
  return std::string(map.classes[target].name);
}

Metrics Classes::Score(std::span<const double> confusion) const {
  Metrics metrics;
  double right = 0;
  double points = 0;
  double iou_sum = 0;
  for (int32_t target = 0; target < count; ++target) {
    double occurs = 0;
    double predicted = 0;
    for (int32_t other = 0; other < count; ++other) {
      occurs += confusion[target * count + other];
      predicted += confusion[other * count + target];
    }
    if (occurs + predicted == 0) continue;
    const double both = confusion[target * count + target];
    iou_sum += metrics["iou_" + Name(target)] = both / (occurs + predicted - both);
    right += both;
    points += occurs;
  }
  if (points == 0) return {};
  const double mean = iou_sum / metrics.size();
  metrics.insert({{"miou", mean}, {"accuracy", right / points}});
  return metrics;
}

}  // namespace shardline::minkunet
