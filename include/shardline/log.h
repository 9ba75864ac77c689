// Shardline logs nothing in a program that embeds it, unless the program asks for it here.
#pragma once

#include <string_view>

namespace shardline {

enum class Severity { kInfo, kWarning };

// It may be called on any thread.
using LogSink = void (*)(Severity severity, std::string_view message);

// For the whole process: its role, the training loop's progress, and warnings. Null ends that.
void SendLogsTo(LogSink sink);

}  // namespace shardline
