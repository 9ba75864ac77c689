// Sparse tensors over three axes, and differentiable operators on them. They throw on bad
// arguments. docs/operators.md says which sites each kind of convolution leads to.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <optional>
#include <utility>

#include "shardline/window.h"

namespace shardline {
class SiteFamily;
struct Sites;
}  // namespace shardline

namespace shardline::ops {

// A row of features for each of some sites. For batch norm, activations and all else that treats
// rows alike, pass the result of an ordinary operator on features() to With. Tensors that come
// from one input share its kernel maps, so use them from one thread at a time.
class SparseTensor {
 public:
  // `coordinates` are [rows, 4] integers: sample, x, y, z. No two rows may be the same. They are
  // multiples of `stride`. Only RegularConv needs the `shape` of the grid, which begins at 0.
  SparseTensor(const at::Tensor& features, const at::Tensor& coordinates, Triple stride = {1, 1, 1},
               std::optional<Triple> shape = {});

  // Other features, on the same device and the same sites.
  SparseTensor With(at::Tensor features) const { return With(std::move(features), *sites_); }

  const at::Tensor& features() const { return features_; }
  // A copy, as int32.
  at::Tensor coordinates() const;
  Triple stride() const;

  // For Shardline's own operators.
  SparseTensor(at::Tensor features, std::shared_ptr<SiteFamily> family);
  SparseTensor With(at::Tensor features, const Sites& sites) const;
  const Sites& sites() const { return *sites_; }
  const std::shared_ptr<SiteFamily>& family() const { return family_; }

 private:
  at::Tensor features_;
  std::shared_ptr<SiteFamily> family_;
  const Sites* sites_;
};

struct MergedPoints {
  // Sites come in the order of their first points, and have those points' features.
  SparseTensor tensor;
  // Vectors of int32.
  at::Tensor first_point;
  at::Tensor row_of_point;
};

// As SparseTensor's constructor, for points of which several may have the same coordinates.
MergedPoints MergePoints(const at::Tensor& features, const at::Tensor& coordinates);

// A weight is [offsets, in_channels, out_channels], with x the fastest axis of the offsets, or
// [in_channels, out_channels] if there is one offset. They compute in the weight's type, which on
// the CPU is float32 or float64. On a GPU they also follow autocast, and use TF32 if LibTorch's
// matrix products may.
SparseTensor Conv(const SparseTensor& input, const at::Tensor& weight, const Window& window);
SparseTensor ConvTranspose(const SparseTensor& input, const at::Tensor& weight,
                           const Window& window, bool generative = false);
SparseTensor RegularConv(const SparseTensor& input, const at::Tensor& weight, const Window& window,
                         Triple padding);
SparseTensor InverseConv(const SparseTensor& input, const at::Tensor& weight, Triple size);

// Over the inputs that are present in each window, at the sites of Conv. With none the result is 0.
SparseTensor MaxPool(const SparseTensor& input, const Window& window);
SparseTensor AveragePool(const SparseTensor& input, const Window& window);
// [samples, channels], with zeros for a sample that has no sites.
at::Tensor GlobalMaxPool(const SparseTensor& input, int64_t samples);
at::Tensor GlobalAveragePool(const SparseTensor& input, int64_t samples);

// The operands must have the very same sites, as a decoder and its skip connection do.
SparseTensor Add(const SparseTensor& a, const SparseTensor& b);
SparseTensor Concatenate(const SparseTensor& a, const SparseTensor& b);

// [samples, channels, x, y, z], with one cell for each stride from `origin` on, and zeros where
// there is no site. Every site must be inside.
at::Tensor ToDense(const SparseTensor& input, int64_t samples, Triple origin, Triple shape);

}  // namespace shardline::ops
