#pragma once

#include "absl/time/time.h"

namespace shardline {

// TCP_USER_TIMEOUT for a Unix socket: shuts it down once its peer has left data unread for
// `silence`. The socket stays the caller's, and the watch ends when that closes it.
void WatchForStall(int socket, absl::Duration silence);

}  // namespace shardline
