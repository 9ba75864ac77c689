// `launch status`, `launch logs` and `launch stop`.
#pragma once

#include "cli/command.h"

namespace shardline::cli {

// The one that the first argument names, or null. It takes the arguments after that.
auto FindLaunchControl(Arguments arguments) -> Exit (*)(Arguments);

}  // namespace shardline::cli
