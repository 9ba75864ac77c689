#pragma once

#include <exception>
#include <new>

#include "common/status.h"

namespace shardline {

// Runs `body`, which returns a Status or StatusOr, and turns what it throws into an error.
template <typename Body>
auto Catching(Body body) -> decltype(body()) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    return OutOfMemory();
  } catch (const std::exception& error) {
    // LibTorch follows its message with a stack trace.
    const std::string_view message = error.what();
    return Failure(message.substr(0, message.find("\nException raised from")));
  }
}

}  // namespace shardline
