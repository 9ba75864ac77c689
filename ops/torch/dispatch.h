// An operator has two layers. The outer one is differentiable, and touches only sizes that may be
// symbolic. It reaches its kernels through LibTorch's dispatcher, so that tracing, fake tensors and
// the profiler see them. On the meta device a kernel only makes its results.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace shardline::ops {

template <auto kKernel>
class Dispatched {
 public:
  // For every device.
  static void Define(torch::Library& library, const char* schema) {
    library.def(schema, torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd, kKernel));
    const std::string_view text = schema;
    name() = "shardline::" + std::string(text.substr(0, text.find('(')));
  }

  template <typename... Arguments>
  static auto Call(Arguments&&... arguments) {
    static const auto handle = c10::Dispatcher::singleton()
                                   .findSchemaOrThrow(name().c_str(), "")
                                   .template typed<std::remove_pointer_t<decltype(kKernel)>>();
    return handle.call(std::forward<Arguments>(arguments)...);
  }

 private:
  static std::string& name() {
    static std::string name;
    return name;
  }
};

}  // namespace shardline::ops
