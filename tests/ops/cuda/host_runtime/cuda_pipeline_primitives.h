// Asynchronous copies to shared memory. Each spoils its target at once, and arrives as late as it
// may.
#pragma once

#include <cstddef>

void __pipeline_memcpy_async(void* to, const void* from, size_t bytes);
void __pipeline_commit();
void __pipeline_wait_prior(int batches);
