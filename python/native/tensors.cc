#include "python/native/tensors.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"

namespace shardline::python {
namespace {

// In the order of Element.
constexpr auto kTypes = std::to_array<DLDataType>({{kDLBool, 8, 1},
                                                   {kDLUInt, 8, 1},
                                                   {kDLInt, 32, 1},
                                                   {kDLInt, 64, 1},
                                                   {kDLFloat, 32, 1},
                                                   {kDLFloat, 64, 1},
                                                   {kDLFloat, 16, 1},
                                                   {kDLBfloat, 16, 1}});
// Of a capsule that nobody has taken the tensor from.
constexpr const char* kUnused = "dltensor";

py::handle Converter(const char* name) {
  return py::object(py::module_::import("torch.utils.dlpack").attr(name)).release();
}

struct Exported {
  DLManagedTensor managed{.dl_tensor = {.device = {kDLCPU, 0}}};
  View view;
};

}  // namespace

Held::Held(py::handle object)
    : object_(object.inc_ref().ptr(), [](PyObject* held) {
        if (Py_IsInitialized() == 0) return;
        const py::gil_scoped_acquire acquire;
        Py_DECREF(held);
      }) {}

View ViewOf(py::handle tensor, DLDevice* device) {
  // The GIL guards it. A static's own lock, held during an import, could deadlock with that.
  static py::handle to_dlpack;
  if (!to_dlpack) to_dlpack = Converter("to_dlpack");
  const py::capsule capsule = to_dlpack(tensor);
  const DLTensor& found = capsule.get_pointer<DLManagedTensor>()->dl_tensor;
  const auto* const type = std::ranges::find_if(kTypes, [&](DLDataType each) {
    return each.code == found.dtype.code && each.bits == found.dtype.bits;
  });
  if (type == kTypes.end())
    throw std::runtime_error(
        absl::StrCat("there is no kernel for ", std::string(py::str(tensor.attr("dtype")))));
  // It keeps the very tensor, as PyTorch's allocators are told of streams through that.
  View view{static_cast<char*>(found.data) + found.byte_offset,
            static_cast<Element>(type - kTypes.begin()),
            {found.shape, found.shape + found.ndim},
            Held(py::make_tuple(capsule, tensor)).owner()};
  if (device != nullptr) *device = found.device;
  if (view.size() == 0) return view;
  if (found.data == nullptr)
    throw std::runtime_error("this cannot be traced, as it needs a tensor's values");
  for (int64_t axis = found.ndim - 1, stride = 1; found.strides != nullptr && axis >= 0;
       stride *= found.shape[axis--]) {
    if (found.shape[axis] > 1 && found.strides[axis] != stride)
      throw std::runtime_error("expected a contiguous tensor");
  }
  return view;
}

py::object TensorOf(const View& view, DLDevice device) {
  static py::handle from_dlpack;
  if (!from_dlpack) from_dlpack = Converter("from_dlpack");
  auto* const exported = new Exported{.view = view};
  exported->managed = {
      .dl_tensor = {view.data, device, static_cast<int>(view.shape.size()),
                    kTypes[static_cast<int>(view.element)], exported->view.shape.data()},
      .manager_ctx = exported,
      .deleter = [](DLManagedTensor* self) { delete static_cast<Exported*>(self->manager_ctx); }};
  return from_dlpack(py::capsule(&exported->managed, kUnused, [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, kUnused) == 0) return;
    auto* const managed = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, kUnused));
    managed->deleter(managed);
  }));
}

Buffer BufferOf(const View& bytes) {
  return {{bytes.owner, bytes.As<char>()}, static_cast<size_t>(bytes.size())};
}

}  // namespace shardline::python
