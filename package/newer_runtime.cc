// Functions that older systems' libstdc++ and libgcc lack, and that cannot be taken from GCC's
// static libraries, where they come with state of their own or are hidden. See runtime_bridge.py.

#include <cxxabi.h>
#include <pthread.h>

#include <condition_variable>
#include <exception>
#include <ios>
#include <mutex>
#include <new>

namespace shardline::runtime {

// From GCC 13 on <iostream> leaves this to the library, and only refers to the function below.
const std::ios_base::Init kStreams;

void InitStreams() __asm__("_ZSt21ios_base_library_initv");
void InitStreams() {}

// With the exception caught, the terminate handler can show it.
[[noreturn]] void CallTerminate(void* exception) __asm__("__cxa_call_terminate");
void CallTerminate(void* exception) {
  if (exception != nullptr) abi::__cxa_begin_catch(exception);
  std::terminate();
}

[[noreturn]] void ThrowBadLength() __asm__("_ZSt28__throw_bad_array_new_lengthv");
void ThrowBadLength() { throw std::bad_array_new_length(); }

// std::condition_variable::wait, which GCC 12 gave a new version.
void Wait(std::condition_variable* self, std::unique_lock<std::mutex>& lock) __asm__(
    "_ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE");
void Wait(std::condition_variable* self, std::unique_lock<std::mutex>& lock) {
  pthread_cond_wait(self->native_handle(), lock.mutex()->native_handle());
}

double Widen(_Float16 value) __asm__("__extendhfdf2");
double Widen(_Float16 value) {
  // In one step, the compiler would call this very function.
  const volatile float halfway = value;
  return halfway;
}

}  // namespace shardline::runtime
