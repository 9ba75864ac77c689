#include "shardline/torch/sparse_tensor.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/_assert_async.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/searchsorted.h>

#include <string>
#include <utility>

#include "ops/sparse/site_family.h"
#include "ops/torch/kernels.h"
#include "ops/torch/support.h"
#include "shardline/torch/segment.h"

namespace shardline::ops {
namespace {

using at::Tensor;
using Reduce = Tensor (*)(const Tensor& input, const Tensor& sources, const Tensor& offsets);

std::shared_ptr<SiteFamily> MakeFamily(const Tensor& features, const Tensor& coordinates,
                                       Triple stride, std::optional<Triple> shape,
                                       Repeats repeats) {
  constexpr const char* kName = "sparse tensor";
  const OnDevice kernels(kName, {features, coordinates});
  TORCH_CHECK(coordinates.dim() == 2 && coordinates.size(1) == 4 &&
                  at::isIntegralType(coordinates.scalar_type(), /*includeBool=*/false),
              kName, ": expected coordinates of [rows, 4] integers, got ", coordinates.toString(),
              coordinates.sizes());
  const Tensor narrow = coordinates.to(at::kInt).contiguous();
  TORCH_CHECK(
      narrow.is_same(coordinates) || narrow.to(coordinates.scalar_type()).equal(coordinates), kName,
      ": a coordinate is out of range for 32 bits");
  return ValueOrThrow(kName, SiteFamily::Create(stride, shape, [&](const Lattice& lattice) {
                        return kernels->MergeSites(ViewOf(narrow), lattice, repeats);
                      }));
}

void CheckFeatures(const Tensor& features, const Sites& sites) {
  TORCH_CHECK(features.dim() == 2 && features.size(0) == sites.set->size(),
              "sparse tensor: expected features of [", sites.set->size(), ", channels], got ",
              features.sizes());
}

SparseTensor Pool(Reduce reduce, const SparseTensor& input, const Window& window) {
  constexpr const char* kName = "sparse pooling";
  const OnDevice kernels(kName, input.features());
  const auto* link = ValueOrThrow(kName, input.family()->Pooling(input.sites(), window));
  const at::Device device = input.features().device();
  const auto [sources, offsets] = kernels->Feeders(*link->map.forward);
  return input.With(reduce(input.features(), TensorOf(sources, device), TensorOf(offsets, device)),
                    *link->output);
}

// `passed` has a bool for each row of `sites`. The CPU names the first site that failed. A GPU is
// not waited for, and stops instead.
void RequireOfSites(const Tensor& passed, const Tensor& sites, const std::string& message) {
  if (!passed.is_cpu()) return at::_assert_async(passed.all(), message);
  if (passed.all().item<bool>()) return;
  const Tensor site = sites[passed.to(at::kByte).argmin().item<int64_t>()];
  TORCH_CHECK(false, message, ": ", ToText({site.const_data_ptr<int32_t>(), 4}));
}

// Each row's, as int64.
Tensor SamplesOf(const char* operation, const Tensor& sites, int64_t samples) {
  Tensor of_row = sites.select(1, 0).to(at::kLong);
  RequireOfSites(
      of_row < samples, sites,
      c10::str(operation, ": expected ", samples, " samples, got a site of a later one"));
  return of_row;
}

Tensor GlobalPool(Reduce reduce, const SparseTensor& input, int64_t samples) {
  const auto [sorted, rows] =
      SamplesOf("global pooling", input.coordinates(), samples).sort(/*stable=*/true, 0, false);
  return reduce(input.features(), rows,
                at::searchsorted(sorted, at::arange(samples + 1, sorted.options())));
}

void CheckSameSites(const char* operation, const SparseTensor& a, const SparseTensor& b) {
  const OnDevice device(operation, {a.features(), b.features()});
  TORCH_CHECK(&a.sites() == &b.sites(), operation,
              ": expected tensors that share their sites, got separate sets of ",
              a.features().size(0), " and ", b.features().size(0));
}

}  // namespace

SparseTensor::SparseTensor(const Tensor& features, const Tensor& coordinates, Triple stride,
                           std::optional<Triple> shape)
    : SparseTensor(features, MakeFamily(features, coordinates, stride, shape, Repeats::kRefuse)) {}

SparseTensor::SparseTensor(Tensor features, std::shared_ptr<SiteFamily> family)
    : features_(std::move(features)), family_(std::move(family)), sites_(&family_->root()) {
  CheckFeatures(features_, *sites_);
}

MergedPoints MergePoints(const Tensor& features, const Tensor& coordinates) {
  const auto family = MakeFamily(features, coordinates, {1, 1, 1}, {}, Repeats::kMerge);
  TORCH_CHECK(features.dim() == 2 && features.size(0) == coordinates.size(0),
              "sparse tensor: expected features of [", coordinates.size(0), ", channels], got ",
              features.sizes());
  const Tensor first_point = TensorOf(family->first_given(), features.device());
  return {{features.index_select(0, first_point), family},
          first_point,
          TensorOf(family->row_of_given(), features.device())};
}

SparseTensor SparseTensor::With(Tensor features, const Sites& sites) const {
  const OnDevice device("sparse tensor", {features_, features});
  CheckFeatures(features, sites);
  SparseTensor other = *this;
  other.features_ = std::move(features);
  other.sites_ = &sites;
  return other;
}

Triple SparseTensor::stride() const { return sites_->stride; }

Tensor SparseTensor::coordinates() const {
  const std::span<const Site> sites = sites_->set->sites();
  return at::from_blob(
             const_cast<Site*>(sites.data()), {std::ssize(sites), 4}, [](void*) {},
             features_.options().dtype(at::kInt), features_.device())
      .clone();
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
  const Tensor& features = input.features();
  const Tensor sites = input.coordinates();
  const std::string outside = c10::str("to dense: a site is not a cell of the ", ToText(shape),
                                       " grid at ", ToText(origin));
  Tensor places = SamplesOf("to dense", sites, samples);
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t stride = input.sites().stride[axis];
    const Tensor distance = sites.select(1, axis + 1).to(at::kLong) - origin[axis];
    const Tensor cell = distance.div(stride, "floor");
    RequireOfSites((cell >= 0) & (cell < shape[axis]) & (cell * stride == distance), sites,
                   outside);
    places = places * shape[axis] + cell;
  }
  const Tensor dense =
      features.new_zeros({samples, shape[0], shape[1], shape[2], features.size(1)});
  dense.flatten(0, 3).index_copy_(0, places, features);
  return dense.permute({0, 4, 1, 2, 3});
}

}  // namespace shardline::ops
