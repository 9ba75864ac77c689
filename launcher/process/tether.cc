#include "launcher/process/tether.h"

#include <fcntl.h>
#include <sys/ioctl.h>

#include <array>
#include <utility>

#include "absl/strings/str_replace.h"
#include "common/file.h"
#include "common/status.h"
#include "launcher/process/shell.h"

namespace shardline {
namespace {

constexpr absl::Duration kHeartbeatInterval = absl::Seconds(1);

// The braces make bash read all of it before it runs any. It reads a pipe no further than it must.
// `set -m` gives the process a group, and the mark finds descendants that have left that group.
// They may fork during a search, so it is repeated. `obey` is ended last, as it has to finish the
// work if the shell itself is killed.
// `terminate`, `stopped` and the wait for survivors do for the host what Child does locally.
// SIGTERM is ignored because Slurm sends it to every process of a step, and the job needs time.
constexpr std::string_view kScript = R"sh({
refuse() { printf 'shardline: error: %s\n' "$1" >&2; exit 2; }
start() {
  trap - TERM HUP PIPE
  cd -- @folder@ 2>/dev/null || refuse 'cannot enter '@folder@' on '@host@
@variables@  export PATH=@program_folder@:"$PATH" SHARDLINE_MARK=@id@.$$
  export OMP_NUM_THREADS=${OMP_NUM_THREADS:-$(($(nproc) < @divisor@ ? 1 : $(nproc) / @divisor@))}
  type -P -- "$1" >/dev/null || refuse "cannot run $1 on "@host@": no such program"
  exec -- "$@"
}
kill_all() {
  kill -KILL -- "-$child"
  for _ in {1..20}; do
    kill -KILL $(grep -lszxF SHARDLINE_MARK=@id@.$$ /proc/[0-9]*/environ | cut -d/ -f3) || break
  done
}
members() { grep -lsE "\) $1 [0-9]+ $child " /proc/[0-9]*/stat | cut -d/ -f3; }
terminate() {
  doomed=()
  for pid in $(members .); do
    parent=$(sed -n 's/^PPid:\s*//p' "/proc/$pid/status")
    [[ -n ${told[pid]} || $pid != "$child" && /proc/$pid/exe -ef /proc/$parent/exe ]] || doomed+=("$pid")
  done
  for pid in "${doomed[@]}"; do told[pid]=1; done
  kill -TERM "${doomed[@]}"
  kill -CONT -- "-$child"
}
obey() {
  stopped=0
  while read -r -t @silence@ order; do
    [[ -z $order ]] || terminate
    if ((@stopped@ > 0)) && [[ -n $(members T) ]]; then ((++stopped <= @stopped@)) || break; else stopped=0; fi
  done
  kill_all
}
trap '' TERM HUP PIPE
exec 3>&2 2>/dev/null
set -m
start @command@ </dev/null 2>&3 3>&- &
set +m
child=$!
obey <&0 >/dev/null 3>&- &
wait "$child"
code=$?
if ((code == 143)); then
  for ((left = @stop@ * 5; left > 0; --left)); do
    terminate
    [[ -n $(members '[^Z]') ]] && sleep 0.2 || break
  done
fi
kill_all
kill -KILL $!
exit "$code"
}
)sh";

}  // namespace

std::string TetherScript(const JobSpec& job, const Plan& plan, const Plan::Process& process,
                         const Environment& variables) {
  std::string settings;
  if (!plan.unwanted.empty())
    absl::StrAppend(&settings, "  unset ", ShellWords(plan.unwanted), "\n");
  for (const auto& [name, value] : variables) {
    absl::StrAppend(&settings, "  export ", name, "=", ShellWord(value), "\n");
  }
  const std::filesystem::path folder = job.workdir.empty() ? std::filesystem::current_path()
                                                           : std::filesystem::absolute(job.workdir);
  // The launcher may be suspended, or held up by whoever reads its output.
  const int64_t silence = absl::ToInt64Seconds(plan.timeouts.progress + 3 * kHeartbeatInterval);
  // One pass, so that what is put in is never looked at again.
  return absl::StrReplaceAll(kScript,
                             {{"@folder@", ShellWord(folder.string())},
                              {"@host@", ShellWord(process.place.host)},
                              {"@variables@", settings},
                              {"@program_folder@", ShellWord(plan.program_folder)},
                              {"@id@", job.id},
                              {"@divisor@", absl::StrCat(process.core_divisor)},
                              {"@stopped@", absl::StrCat(process.most_seconds_stopped)},
                              {"@stop@", absl::StrCat(absl::ToInt64Seconds(plan.timeouts.stop))},
                              {"@silence@", absl::StrCat(silence)},
                              {"@command@", ShellWords(job.command)}});
}

absl::StatusOr<Tether> Tether::Open(std::string script) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return Failure("cannot make a pipe: ", ErrnoText());
  fcntl(ends[1], F_SETFL, O_NONBLOCK);
  Tether tether;
  tether.carrier_end_ = Descriptor(ends[0]);
  tether.pipe_ = Descriptor(ends[1]);
  tether.unsent_ = std::move(script);
  tether.Pump();
  return tether;
}

int64_t Tether::Unread() const {
  int bytes = 0;
  return ioctl(pipe_.get(), FIONREAD, &bytes) == 0 ? bytes : sent_;
}

bool Tether::Reached() { return reached_ = reached_ || Unread() < sent_; }

void Tether::Pump() {
  if (unsent_.empty() && Now() >= next_heartbeat_) {
    next_heartbeat_ = After(kHeartbeatInterval);
    if (Unread() == 0) unsent_ = "\n";
  }
  const ssize_t size = unsent_.empty() ? 0 : write(pipe_.get(), unsent_.data(), unsent_.size());
  if (size <= 0) return;
  sent_ += size;
  unsent_.erase(0, size);
}

void Tether::Terminate() {
  unsent_ += "stop\n";
  Pump();
}

}  // namespace shardline
