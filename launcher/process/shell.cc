#include "launcher/process/shell.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace shardline {

std::string ShellWord(std::string_view text) {
  const auto plain = [](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains("_-./:,@", c);
  };
  // An equals sign means something only to a word that is in the place of a command.
  const auto harmless = [&](char c) { return plain(c) || (c == '=' && text[0] == '-'); };
  if (!text.empty() && std::ranges::all_of(text, harmless)) return std::string(text);
  std::string word = "'";
  for (char c : text) {
    if (c == '\'') {
      word += R"('\'')";
    } else if (absl::ascii_iscntrl(c)) {
      // Spelt out, as sbatch refuses a script with a CRLF and a line could end a here-document.
      absl::StrAppendFormat(&word, R"('$'\x%02x'')", c);
    } else {
      word += c;
    }
  }
  return word + "'";
}

std::string ShellWords(const std::vector<std::string>& texts) {
  return absl::StrJoin(texts, " ",
                       [](std::string* out, const std::string& text) { *out += ShellWord(text); });
}

}  // namespace shardline
