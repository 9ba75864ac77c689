// PyTorch's tensors as views, and back, through DLPack.
#pragma once

#include <dlpack/dlpack.h>

#include <memory>
#include <stdexcept>

#include "common/buffer.h"
#include "ops/kernels/view.h"
#include "python/native/errors.h"

namespace shardline::python {

// These need the GIL, and share their argument's memory. `tensor` must be contiguous.
View ViewOf(py::handle tensor, DLDevice* device = nullptr);
py::object TensorOf(const View& view, DLDevice device = {kDLCPU, 0});

Buffer BufferOf(const View& bytes);

// A Python object that any thread may copy, call and drop, with or without the GIL.
class Held {
 public:
  // Needs the GIL.
  explicit Held(py::handle object);

  // Calls a method, or with a null name the object. What it raises is thrown as its text. Views
  // among the arguments must be on the host.
  template <typename Result = void, typename... Arguments>
  Result Call(const char* name, const Arguments&... arguments) const {
    const py::gil_scoped_acquire acquire;
    try {
      const py::object function =
          name == nullptr ? py::reinterpret_borrow<py::object>(get()) : get().attr(name);
      if constexpr (std::is_same_v<Result, Held>) {
        return Held(function(arguments...));
      } else {
        return function(arguments...).template cast<Result>();
      }
    } catch (const py::error_already_set& error) {
      if (passes_on_) raised_within = std::current_exception();
      throw std::runtime_error(py::str(error.value()));
    }
  }

  // Has the call from Python in which this fails raise the very same exception.
  Held& PassOnExceptions() {
    passes_on_ = true;
    return *this;
  }
  py::handle get() const { return object_.get(); }
  const std::shared_ptr<PyObject>& owner() const { return object_; }

 private:
  std::shared_ptr<PyObject> object_;
  bool passes_on_ = false;
};

// An argument for Python that is on any device.
struct ViewOn {
  View view;
  DLDevice device;
};

}  // namespace shardline::python

namespace pybind11::detail {

// None is a view without data.
template <>
struct type_caster<shardline::View> {
  PYBIND11_TYPE_CASTER(shardline::View, const_name("Tensor"));

  bool load(handle source, bool /*convert*/) {
    if (!source.is_none()) value = shardline::python::ViewOf(source);
    return true;
  }
  static handle cast(const shardline::View& view, return_value_policy, handle) {
    return shardline::python::TensorOf(view).release();
  }
};

template <>
struct type_caster<shardline::python::ViewOn> {
  static constexpr auto name = const_name("Tensor");

  static handle cast(const shardline::python::ViewOn& on, return_value_policy, handle) {
    return shardline::python::TensorOf(on.view, on.device).release();
  }
};

}  // namespace pybind11::detail
