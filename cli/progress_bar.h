#pragma once

#include <cstdint>
#include <string>

#include "common/mutex.h"

namespace shardline::cli {

// Shows how far a long task is: as a bar on a terminal, and anywhere else as a message now and
// then. A task that is soon over shows nothing.
class ProgressBar {
 public:
  // `task` is such as "exporting".
  ProgressBar(std::string task, int64_t total);
  ~ProgressBar();

  void Advance(int64_t amount);

 private:
  const std::string task_;
  const int64_t total_;
  const bool terminal_;
  const Deadline started_ = Now();
  Deadline shown_ = started_;
  int64_t done_ = 0;
};

}  // namespace shardline::cli
