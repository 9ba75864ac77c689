#pragma once

#include <pybind11/pybind11.h>

namespace shardline::python {

// Adds the functions behind shardline.io.
void BindReaders(pybind11::module_& module);

}  // namespace shardline::python
