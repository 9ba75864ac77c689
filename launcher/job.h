#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace shardline {

// A job: one command, which every process runs, and how many of each role run it.
struct JobSpec {
  int servers = 0;
  int trainers = 1;
  std::vector<std::string> command;
  // Gets a log for each process.
  std::filesystem::path log_dir;
};

}  // namespace shardline
