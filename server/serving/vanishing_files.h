#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace shardline {

// A mapped file that is cut short, or deleted on another host, ends the process with SIGBUS at the
// next read. Within `read`, on this thread, such pages are zeros instead, and the result is an
// error.
absl::Status ReadFilesThatMayVanish(absl::FunctionRef<absl::Status()> read);

}  // namespace shardline
