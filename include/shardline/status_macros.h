// Early returns for absl::Status and absl::StatusOr. No other public header includes this one, so a
// program that has macros of these names can keep its own.
#pragma once

#include <utility>

#include "absl/status/status.h"

#define RETURN_IF_ERROR(expression)                                         \
  do {                                                                      \
    if (absl::Status status_ = (expression); !status_.ok()) return status_; \
  } while (false)

#define SHARDLINE_PASTE_(a, b) a##b
#define SHARDLINE_PASTE(a, b) SHARDLINE_PASTE_(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define SHARDLINE_ASSIGN_OR_RETURN(result, target, ...) \
  auto result = (__VA_ARGS__);                          \
  if (!result.ok()) return std::move(result).status();  \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define ASSIGN_OR_RETURN(target, ...) \
  SHARDLINE_ASSIGN_OR_RETURN(SHARDLINE_PASTE(result_, __LINE__), target, __VA_ARGS__)
