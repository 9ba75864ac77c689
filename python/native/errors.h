// Statuses as Python exceptions. These need the GIL.
#pragma once

#include <pybind11/pybind11.h>

#include <exception>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

namespace shardline::python {

namespace py = pybind11;

// Bytes that are not UTF-8, as a file may bring, are replaced.
inline py::str ToText(std::string_view bytes) {
  PyObject* text = PyUnicode_DecodeUTF8(bytes.data(), bytes.size(), "replace");
  if (text == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::str>(text);
}

inline py::object ExceptionFor(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kOutOfRange:
      return py::reinterpret_borrow<py::object>(PyExc_ValueError);
    case absl::StatusCode::kUnauthenticated:
    case absl::StatusCode::kPermissionDenied:
      return py::reinterpret_borrow<py::object>(PyExc_PermissionError);
    default:
      return py::module_::import("shardline._errors").attr("JobError");
  }
}

// What Python code within this thread's call has raised. The core makes a status of it.
inline thread_local std::exception_ptr raised_within;

inline void Unwrap(const absl::Status& status) {
  const std::exception_ptr raised = std::exchange(raised_within, nullptr);
  if (status.ok()) return;
  if (raised) std::rethrow_exception(raised);
  // If Ctrl-C has ended the call, KeyboardInterrupt is what the caller expects.
  if (PyErr_CheckSignals() == 0)
    py::set_error(ExceptionFor(status.code()), ToText(status.message()));
  throw py::error_already_set();
}

template <typename T>
T Unwrap(absl::StatusOr<T> result) {
  Unwrap(result.status());
  return *std::move(result);
}

// Runs `call`, which returns a Status or StatusOr, without the GIL.
template <typename Call>
auto Unlocked(Call call) {
  return Unwrap([&] {
    const py::gil_scoped_release release;
    return call();
  }());
}

}  // namespace shardline::python
