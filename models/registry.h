// The models that the command line knows.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "models/recipe.h"

namespace shardline {

absl::StatusOr<std::unique_ptr<Recipe>> MakeRecipe(std::string_view model);

// Separated by commas.
std::string ModelNames();

}  // namespace shardline
