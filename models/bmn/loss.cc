#include "models/bmn/loss.h"

namespace shardline::bmn {
namespace {

using at::Tensor;

constexpr double kEpsilon = 1e-6;

Tensor MeanWhere(const Tensor& selected, const Tensor& values) {
  return (values * selected).sum() / selected.sum().clamp_min(1);
}

// Cross-entropy in which the positives and the negatives weigh the same.
Tensor Balanced(const Tensor& p, const Tensor& positive, const Tensor& negative) {
  return -0.5 * (MeanWhere(positive, (p + kEpsilon).log()) +
                 MeanWhere(negative, (1 - p + kEpsilon).log()));
}

Tensor Boundary(const Tensor& p, const Tensor& labels) {
  return Balanced(p, labels > 0.5, labels <= 0.5);
}

// All proposals of high overlap, and about as many again from each of the two other bands.
Tensor Regression(const Tensor& p, const Targets& targets, const Tensor& valid) {
  const Tensor& overlaps = targets.overlaps;
  const Tensor high = overlaps > 0.7;
  const auto sample = [&](const Tensor& band, const Tensor& draws) {
    return band & (draws > 1 - high.sum(at::kDouble) / band.sum().clamp_min(1));
  };
  const Tensor selected = high | sample((overlaps > 0.3) & ~high, targets.draws[0]) |
                          sample((overlaps <= 0.3) & valid, targets.draws[1]);
  return 0.5 * MeanWhere(selected, (p - overlaps).square());
}

}  // namespace

Loss::Loss(const Outputs& outputs, const Targets& targets)
    : start(Boundary(outputs.starts, targets.starts)), end(Boundary(outputs.ends, targets.ends)) {
  const Tensor& overlaps = targets.overlaps;
  const Tensor valid = ValidProposals(overlaps.size(1), overlaps.size(2), overlaps.device());
  regression = Regression(outputs.regression, targets, valid);
  classification = Balanced(outputs.classification, overlaps > 0.9, (overlaps <= 0.9) & valid);
}

Tensor Loss::Total() const { return start + end + 10 * regression + classification; }

}  // namespace shardline::bmn
