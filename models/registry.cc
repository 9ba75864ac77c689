#include "models/registry.h"

#include <array>

#include "absl/strings/str_join.h"
#include "common/status.h"
#include "models/bmn/recipe.h"
#include "models/graphsage/recipe.h"
#include "models/minkunet/recipe.h"
#include "models/psenet/recipe.h"

namespace shardline {
namespace {

struct Entry {
  std::string_view name;
  std::unique_ptr<Recipe> (*make)();
};

constexpr auto kModels = std::to_array<Entry>({
    {"graphsage", graphsage::MakeRecipe},
    {"minkunet", minkunet::MakeRecipe},
    {"bmn", bmn::MakeRecipe},
    {"psenet", psenet::MakeRecipe},
});

}  // namespace

absl::StatusOr<std::unique_ptr<Recipe>> MakeRecipe(std::string_view model) {
  for (const Entry& entry : kModels) {
    if (entry.name == model) return entry.make();
  }
  return BadInput("unknown model '", model, "'; the models are: ", ModelNames());
}

std::string ModelNames() {
  return absl::StrJoin(kModels, ", ", [](std::string* out, const Entry& e) { *out += e.name; });
}

}  // namespace shardline
