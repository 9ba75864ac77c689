#include "common/options.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <type_traits>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/status.h"
#include "common/text_file.h"

namespace shardline {
namespace {

// More of a name would only make the search for its nearest slow.
constexpr size_t kLongestName = 100;

template <typename T>
constexpr bool kIsList =
    std::is_same_v<T, std::vector<int>> || std::is_same_v<T, std::vector<double>>;

template <typename T>
constexpr bool kIsStrings = std::is_same_v<T, Option::Strings>;

template <typename T>
std::string ToText(const T& value) {
  if constexpr (kIsList<T> || kIsStrings<T>) {
    return absl::StrJoin(value, ",",
                         [](std::string* out, const auto& item) { *out += ToText(item); });
  } else if constexpr (std::is_same_v<T, double>) {
    // With as many digits as it takes to read back the same number.
    for (int digits = 15;; ++digits) {
      std::string text = absl::StrFormat("%.*g", digits, value);
      if (digits == 17 || std::strtod(text.c_str(), nullptr) == value) return text;
    }
  } else {
    return absl::StrFormat("%v", value);
  }
}

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (char c : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t change = absl::ascii_tolower(c) != absl::ascii_tolower(b[j - 1]);
      diagonal = std::exchange(row[j], std::min({diagonal + change, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

bool IsBoolean(std::string_view text) {
  bool ignored = false;
  return absl::SimpleAtob(text, &ignored);
}

// Also reads a fraction, such as 1/3.
bool ParseReal(std::string_view text, double* value) {
  const size_t slash = text.find('/');
  double divisor = 1;
  if (slash != text.npos && !absl::SimpleAtod(text.substr(slash + 1), &divisor)) return false;
  return absl::SimpleAtod(text.substr(0, slash), value) && std::isfinite(*value /= divisor);
}

}  // namespace

Option::Option(std::string name, Target target, std::string help)
    : name_(std::move(name)), target_(target), help_(std::move(help)), default_text_(Text()) {}

Option& Option::Alias(std::string alias) {
  alias_ = std::move(alias);
  return *this;
}

Option& Option::Range(double low, double high) {
  low_ = low;
  high_ = high;
  return *this;
}

Option& Option::OneOf(std::vector<std::string> choices) {
  choices_ = std::move(choices);
  return *this;
}

Option& Option::Saved() {
  saved_ = true;
  return *this;
}

Option& Option::Input() {
  input_ = true;
  return *this;
}

template <typename T>
absl::StatusOr<T> Option::Parse(std::string_view text) const {
  T value{};
  std::string expected;
  if constexpr (std::is_same_v<T, std::string>) {
    if (choices_.empty() || std::ranges::count(choices_, text) > 0) return T(text);
    expected = absl::StrCat("one of ", absl::StrJoin(choices_, ", "));
  } else if constexpr (kIsStrings<T>) {
    value = *std::get<T*>(target_);
    value.emplace_back(text);
    return value;
  } else if constexpr (std::is_same_v<T, bool>) {
    if (absl::SimpleAtob(text, &value)) return value;
    expected = "true or false";
  } else if constexpr (kIsList<T>) {
    if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
    // Only a list that is empty by default may be.
    if (text.empty() && default_text_.empty()) return value;
    for (std::string_view item : absl::StrSplit(text, ',')) {
      ASSIGN_OR_RETURN(value.emplace_back(), Parse<typename T::value_type>(item));
    }
    return value;
  } else {
    bool valid = false;
    if constexpr (std::is_integral_v<T>) {
      valid = absl::SimpleAtoi(text, &value);
    } else {
      valid = ParseReal(text, &value);
    }
    if (valid && value >= low_ && value <= high_) return value;
    expected = std::is_integral_v<T> ? "a whole number" : "a number";
    if (std::isfinite(low_)) absl::StrAppend(&expected, " from ", low_);
    if (std::isfinite(high_)) absl::StrAppend(&expected, " to ", high_);
  }
  return BadInput("expected ", expected, ", not '", text, "'");
}

absl::Status Option::Set(std::string_view text, Source source) {
  return std::visit(
      [&]<typename T>(T* target) -> absl::Status {
        ASSIGN_OR_RETURN(T value, Parse<T>(text));
        if (source >= source_) {
          *target = std::move(value);
          source_ = source;
        }
        return absl::OkStatus();
      },
      target_);
}

std::string Option::Text() const {
  return std::visit([](const auto* value) { return ToText(*value); }, target_);
}

Option& Options::Add(std::string name, Option::Target target, std::string help) {
  return options_.emplace_back(std::move(name), target, std::move(help));
}

void Options::AddSynonym(std::string other, std::string name, std::string unset) {
  synonyms_[std::move(other)] = {std::move(name), std::move(unset)};
}

void Options::Ignore(std::initializer_list<std::string_view> names) {
  for (std::string_view name : names) ignored_.emplace_back(std::string(name), &discarded_, "");
}

absl::StatusOr<std::vector<std::string>> Options::ParseFlags(
    std::span<const std::string> arguments) {
  std::vector<std::string> rest;
  for (auto next = arguments.begin(); next != arguments.end();) {
    const std::string& argument = *next++;
    if (argument == "--") {
      rest.insert(rest.end(), next, arguments.end());
      break;
    }
    if (!argument.starts_with('-') || argument == "-") {
      rest.push_back(argument);
      continue;
    }
    const size_t equals = argument.find('=');
    const std::string flag = argument.substr(0, equals);
    const std::string name =
        absl::StrReplaceAll(flag.substr(flag.starts_with("--") ? 2 : 1), {{"-", "_"}});
    Option* option = Find(name);
    const bool indirect = name == "flagfile" || name == "fromenv";
    if (option == nullptr && !indirect) return BadInput("unknown flag ", flag, Suggest(name, "--"));

    const bool has_next = next != arguments.end() && !next->starts_with("--");
    std::string value;
    if (equals != argument.npos) {
      value = argument.substr(equals + 1);
    } else if (!indirect && std::holds_alternative<bool*>(option->target_)) {
      value = has_next && IsBoolean(*next) ? *next++ : "true";
    } else if (has_next) {
      value = *next++;
    } else {
      return BadInput(flag, " needs a value");
    }
    if (MeansUnset(name, value)) continue;
    RETURN_IF_ERROR(WithContext(
        indirect ? ParseIndirect(name, value) : option->Set(value, Source::kFlag), flag));
  }
  return rest;
}

absl::Status Options::ParseIndirect(const std::string& flag, const std::string& value) {
  if (std::ranges::count(open_files_, value) > 0) return BadInput(value, " includes itself");
  std::vector<std::string> flags;
  if (flag == "flagfile") {
    ASSIGN_OR_RETURN(const Text text, ReadText(value));
    for (std::string_view line :
         absl::StrSplit(text.view, absl::ByAnyChar("\r\n"), absl::SkipWhitespace())) {
      line = absl::StripAsciiWhitespace(line);
      if (!line.starts_with('#')) flags.emplace_back(line);
    }
  } else {
    for (std::string_view name : absl::StrSplit(value, ',')) {
      const char* given = std::getenv(absl::StrCat("FLAGS_", name).c_str());
      if (given == nullptr) return BadInput("the variable FLAGS_", name, " is not set");
      flags.push_back(absl::StrCat("--", name, "=", given));
    }
  }
  open_files_.push_back(value);
  const absl::Status parsed = ParseOnlyFlags(flags);
  open_files_.pop_back();
  return WithContext(parsed, value);
}

absl::Status Options::ParseOnlyFlags(std::span<const std::string> arguments) {
  ASSIGN_OR_RETURN(const std::vector<std::string> rest, ParseFlags(arguments));
  return rest.empty() ? absl::OkStatus() : BadInput("unexpected argument '", rest[0], "'");
}

std::map<std::string, std::string> Options::SavedSettings() const {
  std::map<std::string, std::string> settings;
  for (const Option& option : options_) {
    if (option.saved_) settings[option.name_] = option.Text();
  }
  return settings;
}

std::vector<std::filesystem::path> Options::Inputs() const {
  std::vector<std::filesystem::path> paths;
  for (const Option& option : options_) {
    if (option.input_ && !option.Text().empty()) paths.emplace_back(option.Text());
  }
  return paths;
}

absl::Status Options::RestoreSettings(const std::map<std::string, std::string>& settings) {
  for (const auto& [name, text] : settings) {
    Option* option = Find(name);
    if (option == nullptr || !option->saved_) continue;
    RETURN_IF_ERROR(WithContext(option->Set(text, Source::kCheckpoint),
                                absl::StrCat("the checkpoint's ", name)));
  }
  return absl::OkStatus();
}

Source Options::SourceOf(std::string_view name) const {
  const auto found = std::ranges::find(options_, name, &Option::name_);
  return found == options_.end() ? Source::kDefault : found->source_;
}

std::string Options::Help() const {
  std::string help;
  for (const Option& option : options_) {
    absl::StrAppend(&help, "  --", option.name_);
    if (!option.alias_.empty()) {
      absl::StrAppend(&help, option.alias_.size() == 1 ? ", -" : ", --", option.alias_);
    }
    if (!option.choices_.empty()) absl::StrAppend(&help, " ", absl::StrJoin(option.choices_, "|"));
    if (!option.default_text_.empty()) {
      absl::StrAppend(&help, "  (default ", option.default_text_, ")");
    }
    absl::StrAppend(&help, "\n      ", option.help_, "\n");
  }
  std::string others;
  for (const auto& [other, synonym] : synonyms_) {
    if (std::ranges::count(options_, synonym.name, &Option::name_) == 0) continue;
    absl::StrAppendFormat(&others, "  %-28s --%s\n", other, synonym.name);
  }
  for (const Option& option : ignored_) {
    absl::StrAppendFormat(&others, "  %-28s has no effect\n", option.name_);
  }
  return others.empty() ? help : absl::StrCat(help, "\nUpstream's flags and keys:\n", others);
}

Option* Options::Find(std::string_view name) {
  if (const auto synonym = synonyms_.find(name); synonym != synonyms_.end()) {
    name = synonym->second.name;
  }
  for (std::deque<Option>* list : {&options_, &ignored_}) {
    for (Option& option : *list) {
      if (option.name_ == name || (!name.empty() && option.alias_ == name)) return &option;
    }
  }
  return nullptr;
}

bool Options::MeansUnset(const std::string& name, std::string_view value) const {
  const auto synonym = synonyms_.find(name);
  return synonym != synonyms_.end() && !value.empty() && synonym->second.unset == value;
}

std::string Options::Suggest(std::string_view name, std::string_view dashes) const {
  name = name.substr(0, kLongestName);
  std::string_view nearest;
  size_t least = name.size() / 2 + 2;
  const auto consider = [&](std::string_view known) {
    const size_t distance = EditDistance(name, known);
    if (known.size() < 2 || distance >= least) return;
    nearest = known;
    least = distance;
  };
  for (const Option& option : options_) {
    consider(option.name_);
    consider(option.alias_);
  }
  for (const auto& [other, synonym] : synonyms_) consider(other);
  for (const Option& option : ignored_) consider(option.name_);
  return nearest.empty() ? "" : absl::StrCat("; did you mean ", dashes, nearest, "?");
}

}  // namespace shardline
