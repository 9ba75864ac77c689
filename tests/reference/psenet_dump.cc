// Writes what test_psenet.py compares, in float64.
//   psenet_dump network FILE            a pass over a random batch, forward and backward, and
//   inference psenet_dump backbone WEIGHTS FILE   the feature maps of a pretrained ResNet
//   psenet_dump kernels TRUTH FILE      the corners of each box's smallest kernel

#include <string>

#include "common/log.h"
#include "data/icdar.h"
#include "models/pretrained.h"
#include "models/psenet/loss.h"
#include "models/psenet/network.h"
#include "models/psenet/polygon.h"
#include "models/tensor_view.h"
#include "tests/reference/dump.h"

namespace shardline::psenet {
namespace {

using at::Tensor;
using Tensors = std::map<std::string, Tensor>;

// Not square, so that the axes cannot be mixed up.
Tensor RandomImages() { return at::randn({3, 64, 96, 3}, at::kDouble).permute({0, 3, 1, 2}); }

absl::Status DumpNetwork(const char* path) {
  Network network({}, 1);
  network.to(at::kDouble);
  for (const Tensor& parameter : network.parameters()) {
    if (parameter.dim() == 1) parameter.detach().add_(at::rand_like(parameter) - 0.5, 0.2);
  }
  const Tensor images = RandomImages();
  const Tensor mask = at::rand({3, 64, 96}, at::kDouble).mul_(3).clamp_max_(1);
  const Tensor targets = at::rand({3, 7, 64, 96}, at::kDouble).sub_(0.9).mul_(20).clamp_(0, 1);
  targets.select(1, 0).ceil_();
  // A crop with no text.
  targets[2].zero_();
  const Tensor logits = network.Forward(images);
  const Loss loss(logits, targets, mask);
  loss.Total().backward();
  network.eval();
  return WriteDump({{"images", images},
                    {"targets", targets},
                    {"mask", mask},
                    {"logits", logits},
                    {"text", loss.text},
                    {"kernels", loss.kernels},
                    {"total", loss.Total()},
                    {"logits_for_inference", network.Forward(images)}},
                   network, path);
}

absl::Status DumpBackbone(const char* weights, const char* path) {
  Network network({}, 1);
  RETURN_IF_ERROR(LoadPretrained(network, kBackbonePrefix, weights));
  network.to(at::kDouble);
  network.eval();
  Tensors tensors = {{"images", RandomImages()}};
  const auto maps = network.FeatureMaps(tensors["images"]);
  for (int i = 0; i < kStages; ++i) tensors[absl::StrCat("stage", i + 1)] = maps[i];
  return WriteDump(tensors, torch::nn::Module(), path);
}

absl::Status DumpKernels(const char* truth, const char* path) {
  ASSIGN_OR_RETURN(const BoxesByImage images, ReadTextBoxes(truth, "gt_"));
  Tensors tensors;
  for (const auto& [image, boxes] : images) {
    for (size_t i = 0; i < boxes.size(); ++i) {
      const std::vector<Point> kernel = Shrink(boxes[i].corners, 0.4);
      tensors[absl::StrCat(image, "/", i)] =
          TensorOver(kernel, {std::ssize(kernel), 2}, at::kDouble).clone();
    }
  }
  return WriteDump(tensors, torch::nn::Module(), path);
}

absl::Status Dump(std::string_view what, std::span<char*> paths) {
  if (what == "network" && paths.size() == 1) return DumpNetwork(paths[0]);
  if (what == "backbone" && paths.size() == 2) return DumpBackbone(paths[0], paths[1]);
  if (what == "kernels" && paths.size() == 2) return DumpKernels(paths[0], paths[1]);
  return BadInput("unknown arguments");
}

}  // namespace
}  // namespace shardline::psenet

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  at::manual_seed(1);
  return shardline::ReportExit(shardline::psenet::Dump(argv[1], std::span(argv + 2, argc - 2)));
}
