#include "models/minkunet/network.h"

#include <ATen/CPUGeneratorImpl.h>

#include <cmath>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "models/modules.h"
#include "shardline/torch/batch_norm.h"

namespace shardline::minkunet {
namespace {

using at::Tensor;
using ops::SparseTensor;
using torch::nn::Module;

constexpr int kLevels = 4;
constexpr int64_t kStemWidth = 32;
constexpr std::array<int64_t, kLevels> kEncoderWidths = {32, 64, 128, 256};

// A convolution, its batch norm and, unless told otherwise, a ReLU.
struct Unit {
  SparseTensor operator()(const SparseTensor& x,
                          const BatchNorm::Then& then = {.relu = true}) const {
    const SparseTensor y =
        transposed ? ops::ConvTranspose(x, kernel, window) : ops::Conv(x, kernel, window);
    return y.With((*norm)(y.features(), then));
  }

  Tensor kernel;
  Window window;
  bool transposed = false;
  std::shared_ptr<BatchNorm> norm;
};

struct Block {
  SparseTensor operator()(const SparseTensor& x) const {
    const SparseTensor residual = shortcut ? (*shortcut)(x, {}) : x;
    return second(first(x), {.residual = residual.features(), .relu = true});
  }

  Unit first;
  Unit second;
  std::optional<Unit> shortcut;
};

// A change of resolution, and the blocks that follow it.
struct Stage {
  SparseTensor Refine(SparseTensor x) const {
    for (const Block& block : blocks) x = block(x);
    return x;
  }

  Unit resample;
  std::vector<Block> blocks;
};

// Makes layers, and registers their weights under the names that it is given.
class Builder {
 public:
  Builder(double momentum, uint64_t seed)
      : momentum_(momentum), generator_(at::detail::createCPUGenerator(seed)) {}

  // He's rule by fan-out. Upstream keeps a kernel of one offset as a matrix, whose other axis
  // PyTorch takes for the fan-out.
  Tensor Kernel(Module& layer, int64_t size, int64_t in, int64_t out) {
    const int64_t volume = size * size * size;
    const Tensor kernel = volume == 1 ? at::empty({in, out}) : at::empty({volume, in, out});
    const double fan = volume == 1 ? in : volume * out;
    return layer.register_parameter("kernel", kernel.normal_(0, std::sqrt(2 / fan), generator_));
  }

  Tensor Uniform(at::IntArrayRef shape, int64_t fan) {
    const double bound = 1 / std::sqrt(fan);
    return at::empty(shape).uniform_(-bound, bound, generator_);
  }

  Unit Conv(Module& parent, const std::string& name, const std::string& norm_name, int64_t in,
            int64_t out, int size, int stride = 1) {
    return {.kernel = Kernel(AddChild(parent, name), size, in, out),
            .window = Window::Cube(size, stride),
            .norm = Norm(parent, norm_name, out)};
  }

  Unit Upsample(Module& parent, const std::string& name, const std::string& norm_name, int64_t in,
                int64_t out) {
    return {.kernel =
                AddChild(parent, name).register_parameter("kernel", Uniform({8, in, out}, 8 * out)),
            .window = Window::Cube(2, 2),
            .transposed = true,
            .norm = Norm(parent, norm_name, out)};
  }

  std::vector<Block> Blocks(Module& parent, int stage, int count, int64_t in, int64_t out) {
    Module& list = AddChild(parent, absl::StrCat("block", stage));
    std::vector<Block> blocks;
    for (int i = 0; i < count; ++i, in = out) {
      Module& own = AddChild(list, absl::StrCat(i));
      blocks.push_back(
          {Conv(own, "conv1", "norm1", in, out, 3), Conv(own, "conv2", "norm2", out, out, 3)});
      if (in != out)
        blocks.back().shortcut = Conv(AddChild(own, "downsample"), "0", "1", in, out, 1);
    }
    return blocks;
  }

 private:
  std::shared_ptr<BatchNorm> Norm(Module& parent, const std::string& name, int64_t channels) const {
    return AddChild(parent, name)
        .register_module("bn", std::make_shared<BatchNorm>(channels, momentum_));
  }

  double momentum_;
  at::Generator generator_;
};

}  // namespace

struct Network::Layers {
  Unit stem;
  std::vector<Stage> encoder;
  std::vector<Stage> decoder;
  Tensor final_kernel;
  Tensor final_bias;
};

Network::Network(const NetworkShape& shape, uint64_t seed) : layers_(std::make_unique<Layers>()) {
  const auto& [name, blocks, decoder_widths] = shape.architecture;
  Builder make(shape.batch_norm_momentum, seed);
  layers_->stem = make.Conv(*this, "conv0p1s1", "bn0", shape.inputs, kStemWidth, 5);
  int64_t width = kStemWidth;
  std::array<int64_t, kLevels> skip_widths;
  for (int level = 0; level < kLevels; ++level) {
    const int number = level + 1;
    layers_->encoder.push_back(
        {make.Conv(*this, absl::StrCat("conv", number, "p", 1 << level, "s2"),
                   absl::StrCat("bn", number), width, width, 2, 2),
         make.Blocks(*this, number, blocks[level], width, kEncoderWidths[level])});
    skip_widths[level] = std::exchange(width, kEncoderWidths[level]);
  }
  for (int i = 0; i < kLevels; ++i) {
    const int number = kLevels + i;
    const int64_t out = decoder_widths[i];
    layers_->decoder.push_back(
        {make.Upsample(*this, absl::StrCat("convtr", number, "p", 1 << (kLevels - i), "s2"),
                       absl::StrCat("bntr", number), width, out),
         make.Blocks(*this, number + 1, blocks[number], out + skip_widths[kLevels - 1 - i], out)});
    width = out;
  }
  Module& last = AddChild(*this, "final");
  layers_->final_kernel = make.Kernel(last, 1, width, shape.classes);
  layers_->final_bias = last.register_parameter("bias", make.Uniform({1, shape.classes}, width));
}

Network::~Network() = default;

Tensor Network::Forward(const SparseTensor& input) const {
  SparseTensor x = layers_->stem(input);
  std::vector<SparseTensor> skips;
  for (const Stage& stage : layers_->encoder) {
    skips.push_back(x);
    x = stage.Refine(stage.resample(x));
  }
  for (const Stage& stage : layers_->decoder) {
    x = stage.Refine(ops::Concatenate(stage.resample(x), skips.back()));
    skips.pop_back();
  }
  return ops::Conv(x, layers_->final_kernel, Window::Cube(1)).features() + layers_->final_bias;
}

}  // namespace shardline::minkunet
