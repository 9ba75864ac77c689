// Autocast on the simulated GPUs, for the operators that LibTorch lists for CUDA.
#include <ATen/autocast_mode.h>
#include <torch/library.h>

#include <span>

#include "tests/simulated_gpu/memory.h"

namespace shardline::simulated_gpu {
namespace {

template <bool kLower>
void Cast(const c10::OperatorHandle& operation, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard off(c10::DispatchKey::AutocastPrivateUse1);
  const at::ScalarType type = kLower ? at::autocast::get_autocast_dtype(kType) : at::kFloat;
  for (c10::IValue& argument : std::span(*stack).last(operation.schema().arguments().size())) {
    if (argument.isTensor()) {
      argument = at::autocast::cached_cast(type, argument.toTensor(), kType);
    } else if (argument.isTensorList()) {
      argument = at::autocast::cached_cast(type, at::TensorList(argument.toTensorVector()), kType);
    }
  }
  operation.callBoxed(stack);
}

}  // namespace

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFallthrough());
}

#define NAME(operation, ...) #operation __VA_OPT__("." #__VA_ARGS__),

// NOLINTBEGIN(bugprone-suspicious-missing-comma): an overload's name is joined from three strings.
TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, library) {
  for (const char* name : {AT_FORALL_LOWER_PRECISION_FP(NAME)}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<Cast<true>>());
  }
  for (const char* name :
       {AT_FORALL_FP32(NAME) AT_FORALL_FP32_SET_OPT_DTYPE(NAME) AT_FORALL_PROMOTE(NAME)}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<Cast<false>>());
  }
}
// NOLINTEND(bugprone-suspicious-missing-comma)

}  // namespace shardline::simulated_gpu
