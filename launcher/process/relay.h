#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "common/descriptor.h"

namespace shardline {

// Passes one output stream of a child on to the launcher's own, and copies it to a log.
class Relay {
 public:
  // If `target_fd` is a terminal the child gets one too, so that it shows its progress bar.
  static absl::StatusOr<Relay> Open(int target_fd, int log_fd);

  // The end for the child to write to.
  Descriptor TakeChildEnd() { return std::move(child_end_); }

  // Readable when Pump has something to do. Negative once the stream has ended.
  int fd() const { return source_.get(); }

  // Passes on what has arrived, without waiting. Returns false if there was nothing.
  bool Pump();
  // Passes on the rest, once the child has ended.
  void Finish();

 private:
  Descriptor source_;
  Descriptor child_end_;
  int target_fd_ = -1;
  int log_fd_ = -1;
  // What the log has not been given, as it may yet be erased.
  std::string partial_line_;
};

}  // namespace shardline
