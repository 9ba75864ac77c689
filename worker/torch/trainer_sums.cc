#include "worker/torch/trainer_sums.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <stdexcept>
#include <string>

#include "worker/torch/transfer.h"

namespace shardline {
namespace {

using at::Tensor;

void Check(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
}

}  // namespace

Tensor SumOverTrainers(const std::weak_ptr<Bridge>& bridge, const Tensor& values,
                       std::span<double> counts) {
  Tensor sums = values.to(at::kDouble).flatten();
  const std::shared_ptr<Bridge> alive = bridge.lock();
  if (alive == nullptr) return sums;
  RECORD_USER_SCOPE("shardline::batch_norm");
  const auto doubles = [](const Tensor& tensor) {
    return std::span(tensor.data_ptr<double>(), tensor.numel());
  };
  if (alive->sums_on_device()) {
    Check(alive->Sum(counts, doubles(sums)));
    return sums;
  }
  const Tensor all =
      at::cat({sums.cpu(), at::tensor(at::ArrayRef(counts.data(), counts.size()), at::kDouble)});
  Check(alive->Sum(doubles(all), {}));
  std::ranges::copy(doubles(all).last(counts.size()), counts.begin());
  return Upload(all.slice(0, 0, sums.numel()), values.device());
}

}  // namespace shardline
