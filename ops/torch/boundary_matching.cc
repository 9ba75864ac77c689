#include "ops/torch/boundary_matching.h"

#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <map>
#include <mutex>
#include <tuple>
#include <utility>

#include "ops/torch/kernels.h"
#include "ops/torch/support.h"

namespace shardline::ops {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

constexpr const char* kName = "boundary_match";

// The matching matrix and its transpose, with a copy on each device that has used them.
class Matrices : public torch::CustomClassHolder {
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

struct Sample : torch::autograd::Function<Sample> {
  static Tensor forward(AutogradContext* context, const Tensor& weighted,
                        const c10::intrusive_ptr<torch::CustomClassHolder>& matrices) {
    context->saved_data["matrices"] = c10::IValue::make_capsule(matrices);
    return static_cast<Matrices&>(*matrices).Multiply(/*transposed=*/false, weighted);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    TORCH_CHECK(!gradients[0].requires_grad(), kName, " has no second derivative");
    const auto matrices = context->saved_data["matrices"].toCapsule();
    return {static_cast<Matrices&>(*matrices).Multiply(/*transposed=*/true, gradients[0]),
            Tensor()};
  }
};

void CheckTensors(const Tensor& features, const Tensor& weight) {
  TORCH_CHECK(features.dim() == 3 && weight.dim() == 3 && features.size(1) == weight.size(1), kName,
              ": expected [videos, channels, steps] and [outputs, channels, bins], got ",
              features.sizes(), " and ", weight.sizes());
}

// Makes the matrix at each call, which takes some milliseconds.
Tensor MatchOnce(const Tensor& features, const Tensor& weight, int64_t durations,
                 int64_t samples_per_bin, double margin) {
  CheckTensors(features, weight);
  const auto narrow = [](int64_t count) { return c10::checked_convert<int>(count, "int"); };
  const MatchingShape shape{narrow(features.size(2)), narrow(durations), narrow(weight.size(2)),
                            narrow(samples_per_bin), margin};
  return BoundaryMatcher(shape)(features, weight);
}

}  // namespace

BoundaryMatcher::BoundaryMatcher(const MatchingShape& shape)
    : shape_(shape),
      matrices_(c10::make_intrusive<Matrices>(ValueOrThrow(kName, MatchingMatrix(shape)))) {}

Tensor BoundaryMatcher::operator()(const Tensor& features, const Tensor& weight) const {
  const OnDevice device(kName, {features, weight});
  CheckTensors(features, weight);
  TORCH_CHECK(features.size(2) == shape_.steps && weight.size(2) == shape_.bins, kName,
              ": expected ", shape_.steps, " steps and ", shape_.bins, " bins, got ",
              features.size(2), " and ", weight.size(2));
  const Tensor weighted = features.transpose(1, 2).matmul(weight.permute({1, 2, 0}).flatten(1));
  return Sample::apply(
      Widen(weighted).view({features.size(0), int64_t{shape_.steps} * shape_.bins, weight.size(0)}),
      matrices_);
}

TORCH_LIBRARY_FRAGMENT(shardline, library) {
  library.def(
      "boundary_match(Tensor features, Tensor weight, int durations, int samples_per_bin, float "
      "margin) -> Tensor",
      MatchOnce);
}

}  // namespace shardline::ops
