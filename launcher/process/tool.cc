#include "launcher/process/tool.h"

#include <sys/mman.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "common/descriptor.h"
#include "common/file.h"
#include "common/log.h"
#include "common/mutex.h"
#include "launcher/process/process.h"

namespace shardline {
namespace {

// Unlike a pipe it never fills, and unlike a temporary file it keeps a secret off the disk.
absl::StatusOr<Descriptor> MemoryFile(std::string_view text) {
  Descriptor file(memfd_create("tool", MFD_CLOEXEC));
  if (pwrite(file.get(), text.data(), text.size(), 0) == std::ssize(text)) return file;
  return Failure("cannot make a file in memory: ", ErrnoText());
}

std::string TextOf(const Descriptor& file) {
  std::string text;
  std::array<char, 1 << 16> block;
  for (ssize_t size = 0; (size = pread(file.get(), block.data(), block.size(), text.size())) > 0;) {
    text.append(block.data(), size);
  }
  return text;
}

}  // namespace

absl::StatusOr<std::string> RunTool(const ToolCall& call) {
  ASSIGN_OR_RETURN(const Descriptor input, MemoryFile(call.input));
  ASSIGN_OR_RETURN(const Descriptor output, MemoryFile(""));
  ASSIGN_OR_RETURN(const Descriptor errors, MemoryFile(""));
  ASSIGN_OR_RETURN(const pid_t pid, Spawn(call.command, call.environment, /*folder=*/"",
                                          {input.get(), output.get(), errors.get()}));
  int status = 0;
  for (const Deadline deadline = After(call.timeout); waitpid(pid, &status, WNOHANG) == 0;) {
    if (Now() > deadline) {
      kill(-pid, SIGKILL);
      return Failure(call.command[0], " did not answer within ", call.timeout);
    }
    absl::SleepFor(absl::Milliseconds(5));
  }
  const std::string said(absl::StripAsciiWhitespace(TextOf(errors)));
  if (status != 0)
    return Failure(call.command[0], " failed: ", said.empty() ? TextOf(output) : said);
  if (call.show_warnings && !said.empty()) LogWarning(call.command[0], ": ", said);
  return TextOf(output);
}

}  // namespace shardline
