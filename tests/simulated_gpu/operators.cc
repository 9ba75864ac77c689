// LibTorch's operators on the simulated GPUs. They refuse tensors from two devices, as CUDA's do,
// and then run on the CPU.

#include <ATen/EmptyTensor.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/native_batch_norm.h>
#include <ATen/ops/resize_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/DeviceGuard.h>

#include "tests/simulated_gpu/memory.h"
#include "tests/simulated_gpu/streams.h"

namespace shardline::simulated_gpu {
namespace {

using at::Tensor;
using std::optional;

constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

void CheckOneDevice(const std::string& operation, c10::ArrayRef<c10::IValue> arguments) {
  optional<at::Device> device;
  const auto check = [&](const c10::IValue& value) {
    if (!value.isTensor() || !value.toTensor().defined()) return;
    const Tensor& tensor = value.toTensor();
    // It passes as a number.
    if (tensor.is_cpu() && tensor.dim() == 0) return;
    TORCH_CHECK(device.value_or(tensor.device()) == tensor.device(), operation, " got tensors on ",
                *device, " and ", tensor.device());
    device = tensor.device();
  };
  for (const c10::IValue& argument : arguments) {
    check(argument);
    if (argument.isList()) std::ranges::for_each(argument.toListRef(), check);
  }
}

void RunOnCpu(const c10::OperatorHandle& operation, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = operation.schema();
  CheckOneDevice(schema.name(), torch::jit::last(*stack, schema.arguments().size()));
  {
    const Launch launch;
    at::native::cpu_fallback(operation, stack, /*error_on_views=*/true);
  }
  // The host needs a number from each of these before it can go on.
  for (const char* name : {"aten::_local_scalar_dense", "aten::equal", "aten::nonzero"}) {
    if (schema.name() == name) HostWait(MarkOf(CurrentStream()));
  }
}

Tensor Empty(at::IntArrayRef sizes, optional<at::ScalarType> type, optional<at::Layout>,
             optional<at::Device> device, optional<bool>, optional<at::MemoryFormat> format) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_generic(sizes, DeviceAllocator(), kKeys, c10::dtype_or_default(type),
                                   format);
}

Tensor EmptyStrided(at::IntArrayRef sizes, at::IntArrayRef strides, optional<at::ScalarType> type,
                    optional<at::Layout>, optional<at::Device> device, optional<bool>) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_strided_generic(sizes, strides, DeviceAllocator(), kKeys,
                                           c10::dtype_or_default(type));
}

const Tensor& Resize(const Tensor& tensor, at::IntArrayRef sizes,
                     optional<at::MemoryFormat> format) {
  const c10::DeviceGuard guard(tensor.device());
  BeginWork();
  SetOpen(true);
  return at::native::resize_(tensor, sizes, format);
}

Tensor CopyFrom(const Tensor& from, const Tensor& to, bool non_blocking) {
  Copy(from, to, non_blocking);
  return to;
}

Tensor ResizeAndCopyFrom(const Tensor& from, const Tensor& to) {
  return CopyFrom(from, to.sizes() == from.sizes() ? to : Resize(to, from.sizes(), {}), false);
}

// Its schema does not say that it changes the statistics, so the fallback would lose them.
std::tuple<Tensor, Tensor, Tensor> BatchNorm(const Tensor& input, const optional<Tensor>& weight,
                                             const optional<Tensor>& bias,
                                             const optional<Tensor>& mean,
                                             const optional<Tensor>& variance, bool training,
                                             double momentum, double epsilon) {
  CheckOneDevice("batch norm", {input, weight, bias, mean, variance});
  const Launch launch;
  const auto host = [](const optional<Tensor>& each) { return HostView(each.value_or(Tensor())); };
  const auto [output, saved_mean, saved_scale] =
      at::native_batch_norm(host(input), host(weight), host(bias), host(mean), host(variance),
                            training, momentum, epsilon);
  const at::Device device = input.device();
  return {output.to(device), saved_mean.to(device), saved_scale.to(device)};
}

bool CanShareData(const Tensor&, const Tensor&) { return true; }

}  // namespace

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<RunOnCpu>());
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", Empty);
  library.impl("empty_strided", EmptyStrided);
  library.impl("resize_", Resize);
  library.impl("set_.source_Storage", at::native::set_);
  library.impl("set_.source_Storage_storage_offset", at::native::set_storage_cpu_);
  library.impl("_copy_from", CopyFrom);
  library.impl("_copy_from_and_resize", ResizeAndCopyFrom);
  library.impl("_has_compatible_shallow_copy_type", CanShareData);
  library.impl("native_batch_norm", BatchNorm);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_reshape_alias", at::native::_reshape_alias);
  library.impl("unfold", at::native::unfold);
  // CUDA has one kernel for each of these.
  for (const char* name : {"convolution", "convolution_backward", "_foreach_add_.List"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<RunOnCpu>());
  }
}

}  // namespace shardline::simulated_gpu
