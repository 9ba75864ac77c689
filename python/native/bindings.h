#pragma once

#include <pybind11/pybind11.h>

namespace shardline::python {

// These add what is behind shardline.io, the operators, a distributed model, a graph on the
// pservers, and served tables.
void BindReaders(pybind11::module_& module);
void BindKernels(pybind11::module_& module);
void BindModel(pybind11::module_& module);
void BindGraph(pybind11::module_& module);
void BindServed(pybind11::module_& module);

}  // namespace shardline::python
