#pragma once

#include <c10/util/Exception.h>

#include <exception>

#include "common/status.h"

namespace shardline {

// Runs `body`, which returns a Status or StatusOr, and turns what LibTorch throws into an error.
template <typename Body>
auto Catching(Body body) -> decltype(body()) {
  try {
    return body();
  } catch (const c10::Error& error) {
    return Failure(error.what_without_backtrace());
  } catch (const std::bad_alloc&) {
    return OutOfMemory();
  } catch (const std::exception& error) {
    return Failure(error.what());
  }
}

}  // namespace shardline
