// `shardline pserver` as a program of its own, for machines that should not need LibTorch.

#include "cli/command.h"

int main(int argc, char** argv) {
  return shardline::cli::Main(argc, argv, shardline::cli::PserverCommand);
}
