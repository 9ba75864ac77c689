#include "server/serving/vanishing_files.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdint>

#include "absl/cleanup/cleanup.h"
#include "common/status.h"

namespace shardline {
namespace {

// Set while this thread may meet such a file.
thread_local std::atomic<std::atomic<bool>*> vanished = nullptr;

void OnBusError(int number, siginfo_t* info, void* /*context*/) {
  if (std::atomic<bool>* const flag = vanished; flag != nullptr && info->si_code == BUS_ADRERR) {
    const size_t size = getpagesize();
    char* const page =
        static_cast<char*>(info->si_addr) - reinterpret_cast<uintptr_t>(info->si_addr) % size;
    *flag = true;
    if (mmap(page, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED)
      return;
  }
  std::signal(number, SIG_DFL);
  std::raise(number);
}

}  // namespace

absl::Status ReadFilesThatMayVanish(absl::FunctionRef<absl::Status()> read) {
  struct sigaction action{};
  action.sa_sigaction = OnBusError;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, nullptr);
  std::atomic<bool> flag = false;
  vanished = &flag;
  const absl::Cleanup reset = [] { vanished = nullptr; };
  absl::Status status = read();
  return flag ? Failure("a file was cut short or deleted while it was being read") : status;
}

}  // namespace shardline
