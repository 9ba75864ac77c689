// The one loader of settings. A setting has a name, which serves as both flag and YAML key, and a
// variable, whose value when it is added is the default. It reads gflags' syntax, but is not
// gflags, whose flags are global and whose errors exit: each subcommand and model here has its own
// flags, and the library parses them inside a program that may use gflags itself.
#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <initializer_list>
#include <limits>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"

namespace shardline {

// Where a value came from. A later source beats an earlier one, in whichever order they are read.
enum class Source { kDefault, kCheckpoint, kFile, kFlag };

class Option {
 public:
  // A list of strings collects: first the items of a file, then one for each use of the flag. A
  // file may give it as a mapping, for items KEY=VALUE, or KEY where there is no value.
  using Strings = std::vector<std::string>;
  using Target = std::variant<bool*, int*, int64_t*, double*, std::string*, std::vector<int>*,
                              std::vector<double>*, Strings*>;

  Option(std::string name, Target target, std::string help);

  // A second name. One letter is written with one dash.
  Option& Alias(std::string alias);
  // Bounds on a number, or on each number of a list.
  Option& Range(double low, double high = std::numeric_limits<double>::infinity());
  Option& OneOf(std::vector<std::string> choices);
  // Checkpoints keep this setting, so that a later command need not repeat it.
  Option& Saved();
  // The value is the path of something to read.
  Option& Input();

 private:
  friend class Options;

  absl::Status Set(std::string_view text, Source source);
  template <typename T>
  absl::StatusOr<T> Parse(std::string_view text) const;
  std::string Text() const;

  std::string name_;
  std::string alias_;
  Target target_;
  std::string help_;
  std::string default_text_;
  double low_ = -std::numeric_limits<double>::infinity();
  double high_ = std::numeric_limits<double>::infinity();
  std::vector<std::string> choices_;
  bool saved_ = false;
  bool input_ = false;
  Source source_ = Source::kDefault;
};

class Options {
 public:
  // `target` must outlive this object.
  Option& Add(std::string name, Option::Target target, std::string help);

  // These let the command lines and files of the program that a model comes from work unchanged.
  // `other` sets `name`, if a setting of that name is ever added. The value `unset` sets nothing.
  void AddSynonym(std::string other, std::string name, std::string unset = "");
  // Accepts names that have no effect here.
  void Ignore(std::initializer_list<std::string_view> names);

  // Reads `--name value`, `--name=value` and a boolean's bare `--name`. Returns the other
  // arguments, with all that follow `--`. As in gflags, `--flagfile=PATH` stands for the flags in a
  // file, one to a line, and `--fromenv=a,b` for those that the variables FLAGS_a and FLAGS_b give.
  absl::StatusOr<std::vector<std::string>> ParseFlags(std::span<const std::string> arguments);
  // The same where there must be no others.
  absl::Status ParseOnlyFlags(std::span<const std::string> arguments);
  // Reads a YAML mapping. A null keeps the default. A key in a section is named SECTION.key.
  absl::Status ParseYaml(std::string_view text, const std::filesystem::path& path);

  std::map<std::string, std::string> SavedSettings() const;
  // Sets what SavedSettings returned, and passes over names that are not known here.
  absl::Status RestoreSettings(const std::map<std::string, std::string>& settings);

  // The values of the Input settings that have one.
  std::vector<std::filesystem::path> Inputs() const;

  Source SourceOf(std::string_view name) const;
  std::string Help() const;

 private:
  struct Synonym {
    std::string name;
    std::string unset;
  };

  absl::Status ParseIndirect(const std::string& flag, const std::string& value);
  Option* Find(std::string_view name);
  bool MeansUnset(const std::string& name, std::string_view value) const;
  // "; did you mean ...?", or nothing if no name is near.
  std::string Suggest(std::string_view name, std::string_view dashes) const;

  std::deque<Option> options_;
  std::map<std::string, Synonym, std::less<>> synonyms_;
  std::deque<Option> ignored_;
  std::string discarded_;
  std::vector<std::string> open_files_;
};

}  // namespace shardline
