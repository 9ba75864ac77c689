#include "models/psenet/fusion.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/conv2d.h>
#include <ATen/ops/eye.h>
#include <ATen/ops/upsample_linear1d.h>

#include <vector>

namespace shardline::psenet {
namespace {

using at::Tensor;

constexpr int64_t kTaps = 3;

// [to, from, taps]: the share of each coarse position in what each tap of each fine position sees.
Tensor Shares(int64_t from, int64_t to, const at::TensorOptions& options) {
  const Tensor resized =
      at::upsample_linear1d(at::eye(from, options).unsqueeze(0), {to}, /*align_corners=*/true)[0];
  return at::constant_pad_nd(resized, {1, 1}).unfold(1, kTaps, 1).transpose(0, 1);
}

// Unlike matmul, this does not rearrange the large operand.
Tensor TimesEach(const Tensor& matrix, const Tensor& batch) {
  return matrix.expand({batch.size(0), -1, -1}).bmm(batch);
}

}  // namespace

Tensor ConvolvePyramid(std::span<const Tensor> levels, const Tensor& weight, const Tensor& bias) {
  const std::vector<Tensor> weights = weight.chunk(std::ssize(levels), 1);
  const Tensor finest = at::conv2d(levels[0], weights[0], bias, /*stride=*/1, /*padding=*/1);
  const int64_t images = finest.size(0);
  const int64_t outputs = finest.size(1);
  const int64_t height = finest.size(2);
  const int64_t width = finest.size(3);

  // For each coarse level and row of taps, the level's rows at the full width.
  std::vector<Tensor> rows;
  std::vector<Tensor> row_shares;
  for (size_t i = 1; i < levels.size(); ++i) {
    const Tensor& level = levels[i];
    const Tensor across = Shares(level.size(3), width, weight.options()).flatten(1);
    const Tensor down = Shares(level.size(2), height, weight.options());
    // [taps, taps × outputs, channels, 1, 1]
    const Tensor taps =
        weights[i].permute({2, 3, 0, 1}).reshape({kTaps, kTaps * outputs, -1, 1, 1});
    for (const Tensor& row_of_taps : taps.unbind()) {
      const Tensor weighed = at::conv2d(level, row_of_taps).permute({0, 2, 3, 1});
      rows.push_back(TimesEach(across, weighed.reshape({-1, across.size(1), outputs}))
                         .view({images, -1, width * outputs}));
    }
    row_shares.push_back(down.transpose(1, 2).flatten(1));
  }
  const Tensor coarse = TimesEach(at::cat(row_shares, 1), at::cat(rows, 1));
  return finest.add_(coarse.view({images, height, width, outputs}).permute({0, 3, 1, 2}));
}

}  // namespace shardline::psenet
