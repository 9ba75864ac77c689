// SIGTERM as a request to wind down.
#pragma once

namespace shardline {

// From now on, SIGTERM only makes StopSignalled() true.
void CatchStopSignal();
bool StopSignalled();

}  // namespace shardline
