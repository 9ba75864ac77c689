#pragma once

#include <string>

#include "absl/strings/str_cat.h"

namespace shardline {

// Counts a job's restarts. A job that fails after a part of it was started again has usually found
// that it cannot go on from there, so the restart of the whole that follows is not counted.
class RestartBudget {
 public:
  enum class Kind { kAlone, kWhole };

  // A job that a scheduler has requeued may find what a killed run left, as after a lone restart.
  RestartBudget(int limit, bool requeued) : limit_(limit), whole_is_free_(requeued) {}

  bool Allows(Kind kind) const { return used_ < limit_ || IsFree(kind); }

  // Returns words for the log.
  std::string Spend(Kind kind) {
    if (!IsFree(kind)) ++used_;
    whole_is_free_ = kind == Kind::kAlone;
    return absl::StrCat(" (restart ", used_, " of ", limit_, ")");
  }

 private:
  bool IsFree(Kind kind) const { return kind == Kind::kWhole && whole_is_free_; }

  const int limit_;
  int used_ = 0;
  bool whole_is_free_;
};

}  // namespace shardline
