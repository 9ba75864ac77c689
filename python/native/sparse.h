#pragma once

#include "python/native/devices.h"

namespace shardline::python {

// Sites, kernel maps, and the kernels of sparse layers.
void BindSparse(py::module_& module, py::class_<DeviceKernels>& kernels);

}  // namespace shardline::python
