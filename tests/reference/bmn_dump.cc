// Runs BMN in float64 on random features, forward and backward, and writes everything that
// test_bmn.py needs to do the same.
// Usage: bmn_dump ANNOTATIONS STEPS DURATIONS FILE

#include <string>

#include "common/log.h"
#include "models/bmn/labels.h"
#include "models/bmn/loss.h"
#include "models/tensor_view.h"
#include "tests/reference/dump.h"

namespace shardline::bmn {
namespace {

absl::Status Dump(const char* annotations, int steps, int durations, const char* path) {
  ASSIGN_OR_RETURN(const std::vector<Video> videos, ReadAnnotations(annotations));
  Labels labels;
  for (const Video& video : videos) labels.Append(video, steps, durations);
  const int64_t count = std::ssize(videos);
  const Targets targets{
      TensorOver(labels.starts, {count, steps}), TensorOver(labels.ends, {count, steps}),
      TensorOver(labels.overlaps, {count, durations, steps}), at::rand({2, durations, steps})};

  Network network({.matching = {.steps = steps, .durations = durations}}, 1);
  network.to(at::kDouble);
  // Biases of zero would hide what becomes of the proposals that are not valid.
  for (const at::Tensor& parameter : network.parameters()) {
    if (parameter.dim() == 1) parameter.detach().add_(at::rand_like(parameter) - 0.5, 0.1);
  }
  const at::Tensor features = at::randn({count, 400, steps}, at::kDouble);
  const Outputs outputs = network.Forward(features);
  const Loss loss(outputs, targets);
  loss.Total().backward();
  return WriteDump({{"features", features},
                    {"draws", targets.draws},
                    {"labels/0", targets.starts},
                    {"labels/1", targets.ends},
                    {"labels/2", targets.overlaps},
                    {"outputs/0", outputs.starts},
                    {"outputs/1", outputs.ends},
                    {"outputs/2", outputs.regression},
                    {"outputs/3", outputs.classification},
                    {"start", loss.start},
                    {"end", loss.end},
                    {"regression", loss.regression},
                    {"classification", loss.classification},
                    {"total", loss.Total()}},
                   network, path);
}

}  // namespace
}  // namespace shardline::bmn

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  at::manual_seed(1);
  return shardline::ReportExit(
      shardline::bmn::Dump(argv[1], std::stoi(argv[2]), std::stoi(argv[3]), argv[4]));
}
