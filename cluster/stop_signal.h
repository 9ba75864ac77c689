// SIGTERM as a request to wind down.
#pragma once

namespace shardline {

// From now on, SIGTERM only makes StopSignalled() true.
void CatchStopSignal();
// The same, unless the program handles or ignores SIGTERM itself.
void CatchStopSignalIfUnhandled();
// Lets SIGTERM end the process again.
void ReleaseStopSignal();
bool StopSignalled();

}  // namespace shardline
