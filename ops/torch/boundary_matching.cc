#include "ops/torch/boundary_matching.h"

#include <torch/csrc/autograd/custom_function.h>

#include <map>
#include <memory>
#include <mutex>
#include <tuple>
#include <utility>
#include <vector>

#include "ops/torch/dispatch.h"
#include "ops/torch/kernels.h"
#include "ops/torch/support.h"

namespace shardline::ops {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

constexpr const char* kName = "boundary_match";

// The matching matrix and its transpose, with a copy on each device that has used them.
class Matrices {
 public:
  explicit Matrices(SparseMatrix matrix)
      : forward_(std::move(matrix)), backward_(forward_.Transposed()) {}

  // One of them times each video's rows.
  Tensor Multiply(bool transposed, const Tensor& rows) {
    const OnDevice kernels(kName, rows);
    const SparseMatrix& matrix = transposed ? backward_ : forward_;
    std::unique_lock lock(mutex_);
    Kernels::Multiplier& multiply =
        prepared_[{transposed, rows.device().type(), rows.device().index(), rows.scalar_type()}];
    if (!multiply) multiply = kernels->Prepare(matrix, rows.scalar_type());
    lock.unlock();
    Tensor output = rows.new_empty({rows.size(0), matrix.rows(), rows.size(2)});
    multiply(rows.contiguous(), output);
    return output;
  }

 private:
  using Key = std::tuple<bool, c10::DeviceType, c10::DeviceIndex, at::ScalarType>;

  const SparseMatrix forward_;
  const SparseMatrix backward_;
  std::mutex mutex_;
  std::map<Key, Kernels::Multiplier> prepared_;
};

// A MatchingShape as an operator can take it, without its margin.
using Counts = std::vector<int64_t>;

MatchingShape ToShape(at::IntArrayRef counts, double margin) {
  const auto count = [&](int i) { return c10::checked_convert<int>(counts.at(i), "int"); };
  return {count(0), count(1), count(2), count(3), margin};
}

// Making the matrices takes some milliseconds, so those of a few shapes are kept.
std::shared_ptr<Matrices> MatricesOf(at::IntArrayRef counts, double margin) {
  constexpr size_t kMostKept = 4;
  static std::mutex mutex;
  // Never destroyed, as a GPU's memory cannot be freed at exit.
  static auto& kept = *new std::map<std::pair<Counts, double>, std::shared_ptr<Matrices>>;
  const std::lock_guard lock(mutex);
  const std::pair key(counts.vec(), margin);
  if (!kept.contains(key)) {
    if (kept.size() == kMostKept) kept.clear();
    kept.emplace(key, std::make_shared<Matrices>(
                          ValueOrThrow(kName, MatchingMatrix(ToShape(counts, margin)))));
  }
  return kept.at(key);
}

Tensor Multiply(const Tensor& rows, at::IntArrayRef counts, double margin, bool transposed) {
  const MatchingShape shape = ToShape(counts, margin);
  const absl::Status valid = shape.Validate();
  TORCH_CHECK(valid.ok(), kName, ": ", valid.message());
  if (!rows.is_meta()) return MatricesOf(counts, margin)->Multiply(transposed, rows);
  const int64_t size = transposed ? int64_t{shape.steps} * shape.bins : shape.ValidProposals();
  return rows.new_empty_symint({rows.sym_size(0), size, rows.sym_size(2)});
}

struct Sample : torch::autograd::Function<Sample> {
  static Tensor forward(AutogradContext* context, const Tensor& weighted, const Counts& counts,
                        double margin) {
    context->saved_data["counts"] = counts;
    context->saved_data["margin"] = margin;
    return Dispatched<Multiply>::Call(weighted, counts, margin, /*transposed=*/false);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    TORCH_CHECK(!gradients[0].requires_grad(), kName, " has no second derivative");
    return {
        Dispatched<Multiply>::Call(gradients[0], context->saved_data["counts"].toIntVector(),
                                   context->saved_data["margin"].toDouble(), /*transposed=*/true),
        Tensor(), Tensor()};
  }
};

Tensor Match(const Tensor& features, const Tensor& weight, int64_t durations,
             int64_t samples_per_bin, double margin) {
  CheckOneDevice(kName, {features, weight});
  TORCH_CHECK(
      features.dim() == 3 && weight.dim() == 3 && features.sym_size(1) == weight.sym_size(1), kName,
      ": expected [videos, channels, steps] and [outputs, channels, bins], got ",
      features.sym_sizes(), " and ", weight.sym_sizes());
  const int64_t steps = features.sym_size(2).guard_int(__FILE__, __LINE__);
  const int64_t bins = weight.sym_size(2).guard_int(__FILE__, __LINE__);
  const Tensor weighted = features.transpose(1, 2).matmul(weight.permute({1, 2, 0}).flatten(1));
  return Sample::apply(
      Widen(weighted).view_symint({features.sym_size(0), steps * bins, weight.sym_size(0)}),
      Counts{steps, durations, bins, samples_per_bin}, margin);
}

}  // namespace

Tensor BoundaryMatcher::operator()(const Tensor& features, const Tensor& weight) const {
  TORCH_CHECK(features.size(-1) == shape_.steps && weight.size(-1) == shape_.bins, kName,
              ": expected ", shape_.steps, " steps and ", shape_.bins, " bins, got ",
              features.size(-1), " and ", weight.size(-1));
  return Match(features, weight, shape_.durations, shape_.samples_per_bin, shape_.margin);
}

TORCH_LIBRARY_FRAGMENT(shardline, library) {
  Dispatched<Multiply>::Define(
      library,
      "_boundary_sample(Tensor rows, int[] counts, float margin, bool transposed) -> Tensor");
  library.def(
      "boundary_match(Tensor features, Tensor weight, int durations, int samples_per_bin, float "
      "margin) -> Tensor",
      Match);
}

}  // namespace shardline::ops
