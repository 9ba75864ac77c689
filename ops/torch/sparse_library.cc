// Registers sparse_tensor.h as torch.classes.shardline.SparseTensor and
// torch.ops.shardline.sparse_*. Sizes, strides and the like are lists of three, by x, y, z.

#include <torch/custom_class.h>
#include <torch/library.h>

#include <utility>

#include "ops/torch/sparse_tensor.h"

namespace shardline::ops {
namespace {

using at::Tensor;
using List = const std::vector<int64_t>&;

struct Held : torch::CustomClassHolder, SparseTensor {
  explicit Held(SparseTensor tensor) : SparseTensor(std::move(tensor)) {}
};
using Handle = c10::intrusive_ptr<Held>;

Handle Hold(SparseTensor tensor) { return c10::make_intrusive<Held>(std::move(tensor)); }

Triple ToTriple(List list) {
  TORCH_CHECK(list.size() == 3, "expected a number for each of x, y and z, got ", list.size());
  Triple triple;
  for (int axis = 0; axis < 3; ++axis) {
    TORCH_CHECK(std::in_range<int32_t>(list[axis]), list[axis], " is out of range for 32 bits");
    triple[axis] = static_cast<int32_t>(list[axis]);
  }
  return triple;
}

Window ToWindow(List size, List stride, List dilation) {
  return {ToTriple(size), ToTriple(stride), ToTriple(dilation)};
}

template <auto kPool>
Handle Pool(const Handle& input, List size, List stride, List dilation) {
  return Hold(kPool(*input, ToWindow(size, stride, dilation)));
}

template <auto kPool>
Tensor GlobalPool(const Handle& input, int64_t samples) {
  return kPool(*input, samples);
}

template <auto kJoin>
Handle Join(const Handle& a, const Handle& b) {
  return Hold(kJoin(*a, *b));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(shardline, library) {
  library.class_<Held>("SparseTensor")
      .def("features", [](const Handle& self) { return self->features(); })
      .def("coordinates", [](const Handle& self) { return self->coordinates(); })
      .def("with_features",
           [](const Handle& self, const Tensor& features) { return Hold(self->With(features)); });
  library.def("sparse_tensor", [](const Tensor& features, const Tensor& coordinates, List stride,
                                  const std::optional<std::vector<int64_t>>& shape) {
    return Hold({features, coordinates, ToTriple(stride),
                 shape ? std::optional(ToTriple(*shape)) : std::nullopt});
  });
  library.def("sparse_conv",
              [](const Handle& input, const Tensor& weight, List size, List stride, List dilation) {
                return Hold(Conv(*input, weight, ToWindow(size, stride, dilation)));
              });
  library.def("sparse_conv_transpose", [](const Handle& input, const Tensor& weight, List size,
                                          List stride, List dilation, bool generative) {
    return Hold(ConvTranspose(*input, weight, ToWindow(size, stride, dilation), generative));
  });
  library.def("sparse_regular_conv", [](const Handle& input, const Tensor& weight, List size,
                                        List stride, List dilation, List padding) {
    return Hold(RegularConv(*input, weight, ToWindow(size, stride, dilation), ToTriple(padding)));
  });
  library.def("sparse_inverse_conv", [](const Handle& input, const Tensor& weight, List size) {
    return Hold(InverseConv(*input, weight, ToTriple(size)));
  });
  library.def("sparse_max_pool", Pool<MaxPool>);
  library.def("sparse_average_pool", Pool<AveragePool>);
  library.def("sparse_global_max_pool", GlobalPool<GlobalMaxPool>);
  library.def("sparse_global_average_pool", GlobalPool<GlobalAveragePool>);
  library.def("sparse_add", Join<Add>);
  library.def("sparse_concatenate", Join<Concatenate>);
  library.def("sparse_to_dense", [](const Handle& input, int64_t samples, List origin, List shape) {
    return ToDense(*input, samples, ToTriple(origin), ToTriple(shape));
  });
}

}  // namespace shardline::ops
