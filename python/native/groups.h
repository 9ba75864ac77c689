// torch.distributed's stores and process groups, through shardline._torch.groups.
#pragma once

#include <memory>

#include "python/native/tensors.h"
#include "worker/collectives/process_groups.h"

namespace shardline::python {

StoreOpener OpenPyTorchStore;

// `groups` is a Groups of that module, for a trainer on `device`.
std::shared_ptr<ProcessGroups> MakeProcessGroups(Held groups, DLDevice device);

}  // namespace shardline::python
