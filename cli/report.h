#pragma once

#include <iostream>

#include "common/options.h"
#include "nlohmann/json.hpp"

namespace shardline::cli {

using Report = nlohmann::ordered_json;

inline void AddJsonFlag(Options& options, bool* json) {
  options.Add("json", json, "Print the result as one line of JSON.");
}

// Writes a command's result to standard output: as one line of JSON, or a line for each key.
inline void PrintReport(const Report& report, bool json) {
  const auto dump = [](const Report& value) {
    return value.dump(-1, ' ', false, Report::error_handler_t::replace);
  };
  if (json) {
    std::cout << dump(report) << '\n';
    return;
  }
  for (const auto& [key, value] : report.items()) {
    std::cout << key << ":";
    if (value.is_array() && !value.empty() && value[0].is_object()) {
      for (const Report& item : value) std::cout << "\n  " << dump(item);
    } else if (value.is_number_float()) {
      std::cout << ' ' << value.get<double>();
    } else {
      std::cout << ' ' << (value.is_string() ? value.get<std::string>() : dump(value));
    }
    std::cout << '\n';
  }
}

}  // namespace shardline::cli
