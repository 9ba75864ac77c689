#pragma once

namespace shardline::cli {

// Makes LibTorch take the CPU's large tensors from a BlockCache. For the program to call: a library
// should not decide this for its host.
void ReuseTensorMemory();

}  // namespace shardline::cli
