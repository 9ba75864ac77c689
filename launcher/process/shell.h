// Writing any text so that bash takes it as that text.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace shardline {

// One word on one line. Unless `text` has control characters, any POSIX shell reads it too.
std::string ShellWord(std::string_view text);
std::string ShellWords(const std::vector<std::string>& texts);

}  // namespace shardline
