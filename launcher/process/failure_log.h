#pragma once

#include "launcher/process/plan.h"

namespace shardline {

// Prints the end of the log of a process that has failed, unless the output of the process that is
// `shown` has given its cause already.
void ShowEndOfLog(const Plan::Process& failed, const Plan::Process& shown);

}  // namespace shardline
