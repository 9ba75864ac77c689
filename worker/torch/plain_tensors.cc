#include "worker/torch/plain_tensors.h"

#include <ATen/Functions.h>
#include <ATen/core/grad_mode.h>

#include <map>

#include "absl/strings/str_join.h"

namespace shardline {
namespace {

using at::Tensor;

std::string TypeName(const std::string& name, const Tensor& tensor) {
  static const auto* const kNames = new std::map<at::ScalarType, std::string>{
      {at::kDouble, "F64"},         {at::kFloat, "F32"},
      {at::kHalf, "F16"},           {at::kBFloat16, "BF16"},
      {at::kLong, "I64"},           {at::kInt, "I32"},
      {at::kShort, "I16"},          {at::kChar, "I8"},
      {at::kUInt64, "U64"},         {at::kUInt32, "U32"},
      {at::kUInt16, "U16"},         {at::kByte, "U8"},
      {at::kBool, "BOOL"},          {at::kFloat8_e4m3fn, "F8_E4M3"},
      {at::kFloat8_e5m2, "F8_E5M2"}};
  TORCH_CHECK(kNames->contains(tensor.scalar_type()), "a checkpoint cannot keep ", name,
              ", which is a ", tensor.toString());
  return kNames->at(tensor.scalar_type());
}

// Real, strided views of all that the tensors hold.
NamedTensors Strided(const NamedTensors& tensors) {
  NamedTensors parts;
  const auto add = [&](const std::string& name, const Tensor& part) {
    parts.emplace_back(name, part.is_complex() ? at::view_as_real(part) : part);
  };
  for (const auto& [name, tensor] : tensors) {
    if (tensor.layout() == at::kStrided) {
      add(name, tensor);
      continue;
    }
    const bool by_rows = tensor.layout() == at::kSparseCsr || tensor.layout() == at::kSparseBsr;
    if (!tensor.is_sparse())
      add(name + ".offsets", by_rows ? tensor.crow_indices() : tensor.ccol_indices());
    add(name + ".indices", tensor.is_sparse() ? tensor._indices()
                           : by_rows          ? tensor.col_indices()
                                              : tensor.row_indices());
    add(name + ".values", tensor.is_sparse() ? tensor._values() : tensor.values());
  }
  return parts;
}

}  // namespace

std::vector<PlainTensor> ToPlainTensors(const NamedTensors& tensors) {
  const at::NoGradGuard no_grad;
  std::vector<PlainTensor> plain;
  for (const auto& [name, tensor] : Strided(tensors)) {
    const Tensor host = tensor.cpu().contiguous();
    const auto* bytes = static_cast<const char*>(host.const_data_ptr());
    plain.push_back(
        {{name, TypeName(name, host), host.sizes().vec()}, {bytes, bytes + host.nbytes()}});
  }
  return plain;
}

absl::Status LoadPlainTensors(const Safetensors& saved, const NamedTensors& tensors, bool assign) {
  const at::NoGradGuard no_grad;
  std::map<std::string, Safetensors::Entry> unmatched = saved.entries();
  unmatched.erase(kOwnOptimizerState);
  std::vector<std::string> faults;
  for (const auto& [name, tensor] : Strided(tensors)) {
    const auto match = unmatched.extract(name);
    if (match.empty()) {
      faults.push_back(name + " was not saved");
      continue;
    }
    const auto& [type, shape, bytes] = match.mapped();
    if (type != TypeName(name, tensor) || (tensor.sizes() != shape && tensor.numel() > 0)) {
      faults.push_back(c10::str(name, " was saved as ", type, at::IntArrayRef(shape), ", not ",
                                TypeName(name, tensor), tensor.sizes()));
    } else if (assign) {
      const Tensor host = at::empty(shape, tensor.scalar_type());
      bytes.copy(static_cast<char*>(host.data_ptr()), bytes.size());
      (tensor.sizes() == shape ? tensor : tensor.resize_(shape)).copy_(host);
    }
  }
  for (const auto& [name, entry] : unmatched) faults.push_back(name + " is not in the model");
  return faults.empty() ? absl::OkStatus()
                        : BadInput("nothing was loaded, as ", absl::StrJoin(faults, "; "));
}

}  // namespace shardline
