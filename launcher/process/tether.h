// Running a process on another host, for only as long as the launcher lives.
//
// A carrier, such as `ssh HOST bash`, gets a script on its standard input, so that no argument
// shows the job's secrets and no login shell reads the user's text. The script starts the process
// and then reads on: an empty line is a heartbeat, and any other asks for SIGTERM. At the end of
// the input, or after a long silence, it kills the process and all that it started.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "common/descriptor.h"
#include "common/mutex.h"
#include "launcher/process/plan.h"

namespace shardline {

// The script for `process`, which is to have `variables`.
std::string TetherScript(const JobSpec& job, const Plan& plan, const Plan::Process& process,
                         const Environment& variables);

// The launcher's end. None of its methods waits.
class Tether {
 public:
  static absl::StatusOr<Tether> Open(std::string script);

  // The carrier's standard input.
  Descriptor TakeCarrierEnd() { return std::move(carrier_end_); }

  // Sends what is due. Call it several times a second.
  void Pump();
  // Whether the carrier has begun to read, as it does once it has reached its host.
  bool Reached();

  void Terminate();
  void Kill() { pipe_ = Descriptor(); }

 private:
  int64_t Unread() const;

  Descriptor pipe_;
  Descriptor carrier_end_;
  std::string unsent_;
  int64_t sent_ = 0;
  bool reached_ = false;
  Deadline next_heartbeat_;
};

}  // namespace shardline
