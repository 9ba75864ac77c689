#pragma once

#include <sys/signalfd.h>

#include <optional>

#include "absl/status/statusor.h"
#include "common/descriptor.h"

namespace shardline {

// The signals that matter to a launcher, through a descriptor instead of handlers.
class Signals {
 public:
  // From now on they neither end nor interrupt this process, which must have only one thread.
  static absl::StatusOr<Signals> TakeOver();
  // Lets Ctrl-C end this process again.
  static void ReleaseInterrupt();

  // Readable when Next has something.
  int fd() const { return fd_.get(); }
  // Does not wait.
  std::optional<signalfd_siginfo> Next() const;

 private:
  Descriptor fd_;
};

}  // namespace shardline
