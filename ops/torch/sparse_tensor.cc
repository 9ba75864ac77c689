#include "ops/torch/sparse_tensor.h"

#include <ATen/Parallel.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/torch/segment.h"
#include "ops/torch/support.h"

namespace shardline::ops {
namespace {

using at::Tensor;
using Reduce = Tensor (*)(const Tensor& input, const Tensor& sources, const Tensor& offsets);

std::shared_ptr<SiteFamily> MakeFamily(const Tensor& coordinates, Triple stride,
                                       std::optional<Triple> shape) {
  TORCH_CHECK(coordinates.dim() == 2 && coordinates.size(1) == 4 && coordinates.is_cpu() &&
                  at::isIntegralType(coordinates.scalar_type(), /*includeBool=*/false),
              "sparse tensor: expected coordinates of [rows, 4] integers on the CPU, got ",
              coordinates.toString(), coordinates.sizes());
  const Tensor narrow = coordinates.to(at::kInt).contiguous();
  TORCH_CHECK(narrow.to(coordinates.scalar_type()).equal(coordinates),
              "sparse tensor: a coordinate is out of range for 32 bits");
  const std::span sites(static_cast<const Site*>(narrow.const_data_ptr()), narrow.size(0));
  return ValueOrThrow("sparse tensor", SiteFamily::Create(sites, stride, shape, TorchWorkers()));
}

void CheckFeatures(const Tensor& features, const Sites& sites) {
  TORCH_CHECK(features.dim() == 2 && features.size(0) == sites.index.size() && features.is_cpu(),
              "sparse tensor: expected features of [", sites.index.size(),
              ", channels] on the CPU, got ", features.sizes(), " on ", features.device());
}

// Reduces rows of `features` into `count` rows. `for_each_pair(f)` calls f(from, to).
template <typename ForEachPair>
Tensor ReducePairs(Reduce reduce, const Tensor& features, int64_t count,
                   ForEachPair for_each_pair) {
  const Tensor offsets = at::zeros({count + 1}, at::kLong);
  int64_t* starts = offsets.data_ptr<int64_t>();
  for_each_pair([&](int64_t, int64_t to) { ++starts[to + 1]; });
  std::partial_sum(starts, starts + count + 1, starts);
  const Tensor sources = at::empty({starts[count]}, at::kLong);
  int64_t* rows = sources.data_ptr<int64_t>();
  std::vector<int64_t> next(starts, starts + count);
  for_each_pair([&](int64_t from, int64_t to) { rows[next[to]++] = from; });
  return reduce(features, sources, offsets);
}

SparseTensor Pool(Reduce reduce, const SparseTensor& input, const Window& window) {
  const auto* link =
      ValueOrThrow("sparse pooling", input.family()->Convolution(input.sites(), window));
  const Routes& routes = link->map.forward;
  Tensor pooled = ReducePairs(reduce, input.features(), routes.to_rows, [&](auto visit) {
    for (const auto& pairs : routes.by_offset) {
      for (size_t i = 0; i < pairs->to.size(); ++i) visit(pairs->from[i], pairs->to[i]);
    }
  });
  return {std::move(pooled), input.family(), *link->output};
}

void CheckSamples(const char* operation, const SparseTensor& input, int64_t samples) {
  int64_t needed = 0;
  for (const Site& site : input.sites().index.cells())
    needed = std::max(needed, site[0] + int64_t{1});
  TORCH_CHECK(samples >= needed, operation, ": expected ", samples, " samples, got ", needed);
}

Tensor GlobalPool(Reduce reduce, const SparseTensor& input, int64_t samples) {
  CheckSamples("global pooling", input, samples);
  const std::span<const Site> sites = input.sites().index.cells();
  return ReducePairs(reduce, input.features(), samples, [&](auto visit) {
    for (int64_t row = 0; row < std::ssize(sites); ++row) visit(row, sites[row][0]);
  });
}

void CheckSameSites(const char* operation, const SparseTensor& a, const SparseTensor& b) {
  TORCH_CHECK(&a.sites() == &b.sites(), operation,
              ": expected tensors that share their sites, got separate sets of ",
              a.features().size(0), " and ", b.features().size(0));
}

}  // namespace

SparseTensor::SparseTensor(Tensor features, const Tensor& coordinates, Triple stride,
                           std::optional<Triple> shape)
    : features_(std::move(features)),
      family_(MakeFamily(coordinates, stride, shape)),
      sites_(&family_->root()) {
  CheckFeatures(features_, *sites_);
}

SparseTensor::SparseTensor(Tensor features, std::shared_ptr<SiteFamily> family, const Sites& sites)
    : features_(std::move(features)), family_(std::move(family)), sites_(&sites) {
  CheckFeatures(features_, sites);
}

SparseTensor SparseTensor::With(Tensor features) const {
  return {std::move(features), family_, *sites_};
}

Tensor SparseTensor::coordinates() const {
  Tensor copy = at::empty({sites_->index.size(), 4}, at::kInt);
  std::ranges::copy(sites_->index.cells(), static_cast<Site*>(copy.data_ptr()));
  return copy;
}

SparseTensor MaxPool(const SparseTensor& input, const Window& window) {
  return Pool(SegmentMax, input, window);
}

SparseTensor AveragePool(const SparseTensor& input, const Window& window) {
  return Pool(SegmentMean, input, window);
}

Tensor GlobalMaxPool(const SparseTensor& input, int64_t samples) {
  return GlobalPool(SegmentMax, input, samples);
}

Tensor GlobalAveragePool(const SparseTensor& input, int64_t samples) {
  return GlobalPool(SegmentMean, input, samples);
}

SparseTensor Add(const SparseTensor& a, const SparseTensor& b) {
  CheckSameSites("sparse addition", a, b);
  return a.With(a.features().add(b.features()));
}

SparseTensor Concatenate(const SparseTensor& a, const SparseTensor& b) {
  CheckSameSites("sparse concatenation", a, b);
  return a.With(at::cat({a.features(), b.features()}, 1));
}

Tensor ToDense(const SparseTensor& input, int64_t samples, Triple origin, Triple shape) {
  CheckSamples("to dense", input, samples);
  const Tensor& features = input.features();
  const Tensor dense =
      at::zeros({samples, shape[0], shape[1], shape[2], features.size(1)}, features.options());
  const Tensor places = at::empty({features.size(0)}, at::kLong);
  int64_t* place = places.data_ptr<int64_t>();
  for (const Site& site : input.sites().index.cells()) {
    *place = site[0];
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t distance = int64_t{site[axis + 1]} - origin[axis];
      const int64_t stride = input.sites().stride[axis];
      TORCH_CHECK(distance >= 0 && distance % stride == 0 && distance / stride < shape[axis],
                  "to dense: site ", at::ArrayRef(site), " is not a cell of the ",
                  at::ArrayRef(shape), " grid at ", at::ArrayRef(origin));
      *place = *place * shape[axis] + distance / stride;
    }
    ++place;
  }
  dense.flatten(0, 3).index_copy_(0, places, features);
  return dense.permute({0, 4, 1, 2, 3});
}

}  // namespace shardline::ops
