#include "common/log.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <memory>
#include <string>

#include "absl/log/globals.h"
#include "absl/strings/str_format.h"
#include "common/file.h"
#include "common/mutex.h"
#include "glog/logging.h"

namespace shardline {
namespace {

std::atomic<LogSink> current_sink = nullptr;
std::atomic<bool> transient_line_shown = false;

size_t TerminalColumns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void EraseTransientLine() {
  if (transient_line_shown.exchange(false)) std::cerr << kEraseLine;
}

std::string Prefix(google::LogSeverity severity, const google::LogMessageTime& time) {
  return absl::StrFormat("%02d:%02d:%02d%s", time.hour(), time.min(), time.sec(),
                         severity == google::GLOG_WARNING ? " warning:" : "");
}

void LogThroughGlog(Severity severity, std::string_view message) {
  EraseTransientLine();
  LOG_AT_LEVEL(severity == Severity::kInfo ? google::GLOG_INFO : google::GLOG_WARNING) << message;
}

class FileSink : public google::LogSink {
 public:
  explicit FileSink(std::ofstream file) : file_(std::move(file)) {}

  void send(google::LogSeverity severity, const char* /*path*/, const char* /*file*/, int /*line*/,
            const google::LogMessageTime& time, const char* message, size_t size) override {
    MutexLock lock(mutex_);
    file_ << Prefix(severity, time) << ' ' << std::string_view(message, size) << '\n' << std::flush;
  }

 private:
  Mutex mutex_;
  std::ofstream file_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

void InitLogging() {
  // gRPC logs through Abseil, and only what our own errors then say better.
  if (std::getenv("GRPC_VERBOSITY") == nullptr) {
    absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  }
  FLAGS_logtostderr = true;
  if (!google::IsGoogleLoggingInitialized()) google::InitGoogleLogging("shardline");
  SendLogsTo(LogThroughGlog);
  google::InstallPrefixFormatter([](std::ostream& out, const google::LogMessage& message, void*) {
    out << Prefix(message.severity(), message.time());
  });
}

absl::Status AlsoLogTo(const std::filesystem::path& path) {
  RETURN_IF_ERROR(CreateFolder(path.parent_path()));
  std::ofstream file(path, std::ios::app);
  if (!file) return BadInput("cannot write ", path.string(), ": ", ErrnoText());
  google::AddLogSink(new FileSink(std::move(file)));  // Lives as long as the process.
  return absl::OkStatus();
}

void SendLogsTo(LogSink sink) { current_sink = sink; }

void Log(Severity severity, std::string_view message) {
  if (const LogSink sink = current_sink) sink(severity, message);
}

void ShowTransientLine(std::string_view text) {
  if (current_sink != LogThroughGlog) return;
  std::cerr << absl::StrCat(kEraseLine, text);
  transient_line_shown = !text.empty();
}

void DrawBar(double share, std::string_view text) {
  constexpr int kBarWidth = 20;
  const std::string filled(static_cast<size_t>(share * kBarWidth), '#');
  // A line that wraps could not be erased.
  ShowTransientLine(
      absl::StrFormat("[%-*s] %s", kBarWidth, filled, text).substr(0, TerminalColumns() - 1));
}

int ReportExit(const absl::Status& status) {
  EraseTransientLine();
  if (!status.ok()) std::cerr << absl::StrCat("shardline: error: ", status.message(), "\n");
  return ExitCode(status);
}

}  // namespace shardline
