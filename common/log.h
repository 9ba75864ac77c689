// Messages for the person who runs a program. glog stays out of this header because LibTorch
// defines macros of the same names.
#pragma once

#include <filesystem>
#include <string_view>

#include "common/status.h"
#include "shardline/log.h"

namespace shardline {

// Has glog write the messages to standard error. Only for a process that is all ours.
void InitLogging();

// Appends all later messages to `path` as well, creating its folder.
absl::Status AlsoLogTo(const std::filesystem::path& path);

void Log(Severity severity, std::string_view message);

template <typename... Pieces>
void LogInfo(const Pieces&... pieces) {
  Log(Severity::kInfo, absl::StrCat(pieces...));
}

template <typename... Pieces>
void LogWarning(const Pieces&... pieces) {
  Log(Severity::kWarning, absl::StrCat(pieces...));
}

// Returns to the start of a terminal's line and clears it.
inline constexpr std::string_view kEraseLine = "\r\x1b[K";

// Shows `text` on the terminal's last line, until the next call or the next message replaces it.
void ShowTransientLine(std::string_view text);
// The same, after a bar that is `share` full.
void DrawBar(double share, std::string_view text);

// Prints an error, if there is one, and returns the exit code for it.
int ReportExit(const absl::Status& status);

}  // namespace shardline
