#include "models/pretrained.h"

#include <torch/nn/module.h>

#include <cstring>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "checkpoint/foreign_weights.h"
#include "checkpoint/safetensors.h"
#include "common/log.h"

namespace shardline {
namespace {

using at::Tensor;

constexpr size_t kNamesShown = 3;

// Such as "5 tensors (a, b, c, ...)".
std::string Describe(const std::vector<std::string>& names) {
  if (names.empty()) return "no tensor";
  const auto shown = std::span(names).first(std::min(names.size(), kNamesShown));
  return absl::StrCat(names.size(), names.size() == 1 ? " tensor (" : " tensors (",
                      absl::StrJoin(shown, ", "), names.size() > kNamesShown ? ", ...)" : ")");
}

// Frameworks differ in the dimensions of size 1 that they give a kernel.
std::vector<int64_t> Squeezed(std::vector<int64_t> shape) {
  std::erase(shape, 1);
  return shape;
}

absl::StatusOr<Tensor> ReadFor(const Tensor& target, const Safetensors::Entry& entry) {
  const std::map<std::string, at::ScalarType> types = {
      {"BF16", at::kBFloat16}, {"F16", at::kHalf}, {"F32", at::kFloat}, {"F64", at::kDouble}};
  const auto type = types.find(entry.dtype);
  if (type == types.end()) return BadInput("it is ", entry.dtype, ", not floating-point");
  if (Squeezed(entry.shape) != Squeezed(target.sizes().vec())) {
    return BadInput("it is [", absl::StrJoin(entry.shape, ", "), "], but the network needs [",
                    absl::StrJoin(target.sizes(), ", "), "]");
  }
  Tensor values = at::empty(target.sizes(), type->second);
  std::memcpy(values.data_ptr(), entry.bytes.data(), values.nbytes());
  if (!values.isfinite().all().item<bool>()) return BadInput("it has a value that is not finite");
  return values;
}

}  // namespace

absl::Status LoadPretrained(torch::nn::Module& network, std::string_view prefix,
                            const std::filesystem::path& path) {
  RETURN_IF_ERROR(RefuseForeignWeights(path));
  ASSIGN_OR_RETURN(MappedFile mapped, MappedFile::Open(path));
  ASSIGN_OR_RETURN(const Safetensors file, Safetensors::Parse(std::move(mapped), path));
  auto targets = network.named_parameters();
  targets.update(network.named_buffers());

  auto left = file.entries();
  std::vector<std::pair<Tensor, Tensor>> copies;
  std::vector<std::string> fresh;
  std::vector<std::string> missing;
  for (const auto& target : targets) {
    if (!target.key().starts_with(prefix)) {
      fresh.push_back(target.key());
      continue;
    }
    const std::string name = target.key().substr(prefix.size());
    if (const auto entry = left.extract(name)) {
      ASSIGN_OR_RETURN(Tensor values, WithContext(ReadFor(target.value(), entry.mapped()),
                                                  absl::StrCat(path.string(), ": tensor ", name)));
      copies.emplace_back(target.value(), std::move(values));
    } else {
      missing.push_back(name);
    }
  }
  std::vector<std::string> unused;
  for (const auto& [name, entry] : left) {
    if (!name.ends_with("num_batches_tracked")) unused.push_back(name);
  }
  if (!missing.empty()) {
    return BadInput(path.string(), " lacks ", Describe(missing), " of the ",
                    missing.size() + copies.size(), " that are needed; it has ", Describe(unused),
                    " by other names");
  }
  for (const auto& [target, values] : copies) target.detach().copy_(values);
  LogInfo("loaded ", copies.size(), " tensors from ", path.string(),
          "; left in the file: ", Describe(unused), " and ", left.size() - unused.size(),
          " batch counters; not loaded: ", Describe(fresh));
  return absl::OkStatus();
}

}  // namespace shardline
