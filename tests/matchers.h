// Assertions on absl::Status, and a folder for a test's files.
#pragma once

#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "absl/strings/match.h"
#include "common/status.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace shardline {

inline absl::Status StatusOf(const absl::Status& status) { return status; }

template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

inline testing::AssertionResult Ok(const auto& result) {
  if (StatusOf(result).ok()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << StatusOf(result).ToString();
}

// Whether `result` is an error with this exit code, whose message contains `text`.
inline testing::AssertionResult Ends(int exit_code, const auto& result, std::string_view text) {
  const absl::Status status = StatusOf(result);
  if (ExitCode(status) == exit_code && absl::StrContains(status.message(), text)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << status.ToString();
}

#define ASSERT_OK(...) ASSERT_TRUE(Ok(__VA_ARGS__))
#define EXPECT_OK(...) EXPECT_TRUE(Ok(__VA_ARGS__))
#define EXPECT_BAD_INPUT(...) EXPECT_TRUE(Ends(2, __VA_ARGS__))
#define EXPECT_FAILURE(...) EXPECT_TRUE(Ends(1, __VA_ARGS__))

// Where the current test may keep a file called `name`.
inline std::filesystem::path TestPath(const std::string& name) {
  const std::filesystem::path folder =
      std::filesystem::path(testing::TempDir()) /
      testing::UnitTest::GetInstance()->current_test_info()->name();
  std::filesystem::create_directories(folder);
  return folder / name;
}

inline std::filesystem::path WriteFile(const std::string& name, std::string_view contents) {
  std::ofstream(TestPath(name), std::ios::binary) << contents;
  return TestPath(name);
}

}  // namespace shardline
