#include "data/graph/node_ids.h"

#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "common/random.h"

namespace shardline {
namespace {

bool BeginsPlainly(std::string_view id) {
  return !id.empty() && absl::ascii_isdigit(id[0]) &&
         (id[0] != '0' || id.size() == 1 || !absl::ascii_isdigit(id[1]));
}

}  // namespace

std::optional<uint64_t> WholeNumber(std::string_view text) {
  if (uint64_t number = 0; absl::SimpleAtoi(text, &number)) return number;
  // "7e1" is more likely a piece of a hash.
  double real = 0;
  if (text.find_first_of(".+") == text.npos || !absl::SimpleAtod(text, &real) || real < 0 ||
      real >= 0x1p53 || real != std::trunc(real)) {
    return std::nullopt;
  }
  return static_cast<uint64_t>(real);
}

absl::StatusOr<NodeIds> NodeIds::Of(const TextTable& table, int column, Reading& reading) {
  if (reading.Says(table.path(), "integer_ids")) return NodeIds{.leading_zeros = true};
  NodeIds ids{.floats = !reading.Says(table.path(), "text_ids")};
  std::optional<size_t> decimals;
  RETURN_IF_ERROR(table.ForEachRow([&](TextTable::Cells cells) {
    const std::string_view id = cells[column];
    const size_t own = id.size() - std::min(id.find('.'), id.size());
    ids.floats &= BeginsPlainly(id) && WholeNumber(id) && own == decimals.value_or(own);
    decimals = own;
    return absl::OkStatus();
  }));
  return ids;
}

absl::StatusOr<uint64_t> NodeIds::Key(std::string_view id) const {
  if (id.empty()) return BadInput("the node's id is empty");
  if (leading_zeros || BeginsPlainly(id)) {
    if (uint64_t number = 0; absl::SimpleAtoi(id, &number)) return number;
    if (const auto number = floats ? WholeNumber(id) : std::nullopt) return *number;
  }
  const uint64_t key = Fingerprint(id);
  if (names != nullptr) names->try_emplace(key, id);
  return key;
}

}  // namespace shardline
