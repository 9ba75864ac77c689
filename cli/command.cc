#include "cli/command.h"

#include <exception>
#include <iostream>
#include <new>
#include <vector>

#include "common/catching.h"
#include "common/log.h"
#include "common/machine.h"

namespace shardline::cli {

int Main(int argc, char** argv, absl::FunctionRef<Exit(Arguments)> command) {
  InitLogging();
  KeepFreedMemory();
  const Exit exit =
      Catching([&] { return command(std::vector<std::string>(argv + 1, argv + argc)); });
  return exit.ok() ? *exit : ReportExit(exit.status());
}

bool WantsHelp(Arguments arguments) {
  for (const std::string& argument : arguments) {
    if (argument == "--") break;
    if (argument == "--help" || argument == "-h") return true;
  }
  return false;
}

Exit PrintHelp(std::string_view usage, std::string_view flags) {
  std::cout << usage << (flags.empty() ? "" : "\nFlags:\n") << flags;
  return 0;
}

}  // namespace shardline::cli
