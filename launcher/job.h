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
  // How often in all a process, or the whole job, may be started again.
  int max_restarts = 0;
  bool tls = false;
  // Gets a log for each process.
  std::filesystem::path log_dir;
};

}  // namespace shardline
