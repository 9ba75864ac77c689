#pragma once

#include <memory>

#include "models/recipe.h"

namespace shardline::minkunet {

std::unique_ptr<Recipe> MakeRecipe();

}  // namespace shardline::minkunet
