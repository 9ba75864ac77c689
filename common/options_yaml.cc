// The part of Options that reads files.

#include <algorithm>
#include <set>
#include <sstream>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/input_limits.h"
#include "common/log.h"
#include "common/options.h"
#include "yaml-cpp/depthguard.h"
#include "yaml-cpp/eventhandler.h"
#include "yaml-cpp/yaml.h"

namespace shardline {
namespace {

// yaml-cpp takes a stray comma for an empty document, without passing it, and so never ends.
class StallGuard : public YAML::EventHandler {
 public:
  static void Check(const std::string& text) {
    std::istringstream stream(text);
    YAML::Parser parser(stream);
    for (StallGuard guard; parser.HandleNextDocument(guard);) {
    }
  }

 private:
  using Mark = const YAML::Mark&;
  using Text = const std::string&;

  void OnDocumentStart(Mark mark) override {
    if (mark.pos == last_start_) throw YAML::ParserException(mark, "a stray sign");
    last_start_ = mark.pos;
  }
  void OnDocumentEnd() override {}
  void OnNull(Mark, YAML::anchor_t) override {}
  void OnAlias(Mark, YAML::anchor_t) override {}
  void OnScalar(Mark, Text, YAML::anchor_t, Text) override {}
  void OnSequenceStart(Mark, Text, YAML::anchor_t, YAML::EmitterStyle::value) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(Mark, Text, YAML::anchor_t, YAML::EmitterStyle::value) override {}
  void OnMapEnd() override {}

  int last_start_ = -1;
};

// The parser's own messages say little of the mistakes that an editor hides.
std::string Explain(const YAML::Exception& error, std::string_view text) {
  const std::vector<std::string_view> lines = absl::StrSplit(text, '\n');
  const std::string_view line =
      static_cast<size_t>(error.mark.line) < lines.size() ? lines[error.mark.line] : "";
  if (line.starts_with('\t')) return "indent with spaces, not tabs";
  if (absl::StrContains(text.substr(0, std::max(error.mark.pos, 0) + line.size()), ":\xc2\xa0"))
    return "a no-break space follows a colon here or above; use a plain one";
  return absl::StrCat("it is not YAML at column ", error.mark.column + 1, ": ", error.msg);
}

absl::Status TooLong() { return BadInput("it is longer than ", kMaxYamlBytes >> 10, " KiB"); }

// A scalar as it is, and a list of scalars in the form that a flag takes.
absl::StatusOr<std::string> ValueText(const YAML::Node& node) {
  if (node.IsScalar()) return node.Scalar();
  std::vector<std::string> items;
  for (const auto& item : node) {
    if (!node.IsSequence() || !item.IsScalar()) return BadInput("expected a value or a flat list");
    items.push_back(item.Scalar());
  }
  return absl::StrCat("[", absl::StrJoin(items, ","), "]");
}

// Aliases can repeat a long text many times.
absl::Status CheckSize(const YAML::Node& node) {
  const auto size = [](const YAML::Node& each) {
    return each.IsScalar() ? each.Scalar().size() : 0;
  };
  size_t bytes = 0;
  for (const auto& item : node)
    bytes += node.IsMap() ? size(item.first) + size(item.second) : size(item);
  return bytes <= kMaxYamlBytes ? absl::OkStatus() : TooLong();
}

absl::Status PrependItems(const YAML::Node& node, Option::Strings& target) {
  Option::Strings items;
  if (node.IsScalar()) items.push_back(node.Scalar());
  for (const auto& item : node) {
    if (node.IsMap() && item.first.IsScalar() && item.second.IsNull()) {
      items.push_back(item.first.Scalar());
    } else if (node.IsMap() && item.first.IsScalar() && item.second.IsScalar()) {
      items.push_back(absl::StrCat(item.first.Scalar(), "=", item.second.Scalar()));
    } else if (node.IsSequence() && item.IsScalar()) {
      items.push_back(item.Scalar());
    } else {
      return BadInput("item ", items.size() + 1, " is not text; put it in quotes");
    }
  }
  target.insert(target.begin(), items.begin(), items.end());
  return absl::OkStatus();
}

}  // namespace

absl::Status Options::ParseYaml(std::string_view text, const std::filesystem::path& path) {
  const auto place = [&](const YAML::Mark& mark) {
    return absl::StrCat(path.string(), ":", mark.line + 1);
  };
  if (text.size() > kMaxYamlBytes) return WithContext(TooLong(), path.string());
  std::vector<YAML::Node> documents;
  try {
    StallGuard::Check(std::string(text));
    documents = YAML::LoadAll(std::string(text));
  } catch (const YAML::DeepRecursion& error) {
    return BadInput(place(error.mark), ": it is nested too deeply");
  } catch (const YAML::Exception& error) {
    return BadInput(place(error.mark), ": ", Explain(error, text));
  }
  const auto is_empty = [](const YAML::Node& document) { return document.IsNull(); };
  const auto first = std::ranges::find_if_not(documents, is_empty);
  if (first == documents.end()) {
    LogWarning(path.string(), " sets nothing");
    return absl::OkStatus();
  }
  if (const auto second = std::find_if_not(first + 1, documents.end(), is_empty);
      second != documents.end()) {
    return BadInput(place(second->Mark()), ": a second document begins; remove the --- before it");
  }
  const YAML::Node& root = *first;
  if (!root.IsMap()) return BadInput(place(root.Mark()), ": expected lines of 'key: value'");

  std::set<const Option*> seen;
  const auto set = [&](const std::string& key, const YAML::Mark& mark, const YAML::Node& node) {
    const std::string where = place(mark);
    Option* option = Find(key);
    if (option == nullptr) return BadInput(where, ": unknown key '", key, "'", Suggest(key, ""));
    if (!seen.insert(option).second) return BadInput(where, ": ", key, " is set twice");
    RETURN_IF_ERROR(WithContext(CheckSize(node), absl::StrCat(where, ": ", key)));
    if (Option::Strings** strings = std::get_if<Option::Strings*>(&option->target_)) {
      return WithContext(PrependItems(node, **strings), absl::StrCat(where, ": ", key));
    }
    const absl::StatusOr<std::string> value = ValueText(node);
    if (node.IsNull() || (value.ok() && MeansUnset(key, *value))) return absl::OkStatus();
    return WithContext(value.ok() ? option->Set(*value, Source::kFile) : value.status(),
                       absl::StrCat(where, ": ", key));
  };
  for (const auto& entry : root) {
    const std::string& key = entry.first.Scalar();
    if (!entry.second.IsMap() || Find(key) != nullptr) {
      RETURN_IF_ERROR(set(key, entry.first.Mark(), entry.second));
      continue;
    }
    for (const auto& inner : entry.second) {
      RETURN_IF_ERROR(set(key + "." + inner.first.Scalar(), inner.first.Mark(), inner.second));
    }
  }
  return absl::OkStatus();
}

}  // namespace shardline
