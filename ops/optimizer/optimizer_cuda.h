// Each of these is one launch, however many tasks it has. A block of threads takes one task at a
// time, so tasks should be many and short.
#pragma once

#include "ops/cuda/stream.h"
#include "ops/optimizer/tasks.h"

namespace shardline::cuda {

void Update(const Stream& stream, std::span<const UpdateTask> tasks);
// Writes a summary for each task.
void Copy(const Stream& stream, std::span<const CopyTask> tasks, Summary* summaries);

}  // namespace shardline::cuda
