// Runs a MinkUNet in float64 on a small random batch, forward and backward and then for inference,
// and writes everything that test_minkunet.py needs to do the same.
// Usage: minkunet_dump NETWORK FILE

#include <algorithm>

#include "common/log.h"
#include "models/minkunet/network.h"
#include "tests/reference/dump.h"

namespace shardline::minkunet {
namespace {

// Two samples of clumps on both sides of 0, so that sites have neighbours at every stride.
at::Tensor RandomSites() {
  const at::Tensor clumps =
      at::cat({at::randint(2, {12, 1}, at::kLong), at::randint(-18, 18, {12, 3}, at::kLong)}, 1);
  const at::Tensor sites = clumps.repeat({20, 1});
  sites.slice(1, 1).add_(at::randint(4, {sites.size(0), 3}, at::kLong));
  const at::Tensor distinct = std::get<0>(at::unique_dim(sites, 0));
  return distinct.index_select(0, at::randperm(distinct.size(0), at::kLong));
}

absl::Status Dump(const NetworkShape& shape, const char* path) {
  Network network(shape, 1);
  network.to(at::kDouble);
  for (const at::Tensor& parameter : network.parameters()) {
    if (parameter.dim() == 1) parameter.detach().add_(at::rand_like(parameter) - 0.5, 0.2);
  }
  const at::Tensor sites = RandomSites();
  const at::Tensor features = at::rand({sites.size(0), shape.inputs}, at::kDouble);
  const at::Tensor labels = at::randint(shape.classes, {sites.size(0)}, at::kLong);
  const at::Tensor logits = network.Forward({features, sites});
  at::cross_entropy_loss(logits, labels).backward();
  network.eval();
  return WriteDump({{"sites", sites},
                    {"features", features},
                    {"labels", labels},
                    {"logits", logits},
                    {"logits_for_inference", network.Forward({features, sites})}},
                   network, path);
}

}  // namespace
}  // namespace shardline::minkunet

int main(int argc, char** argv) {
  namespace minkunet = shardline::minkunet;
  if (argc != 3) return 2;
  const auto* architecture =
      std::ranges::find(minkunet::kArchitectures, argv[1], &minkunet::Architecture::name);
  if (architecture == minkunet::kArchitectures.end()) return 2;
  at::manual_seed(1);
  return shardline::ReportExit(minkunet::Dump({*architecture}, argv[2]));
}
