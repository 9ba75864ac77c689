#pragma once

#include <memory>

#include "models/recipe.h"

namespace shardline::bmn {

std::unique_ptr<Recipe> MakeRecipe();

}  // namespace shardline::bmn
