#pragma once

#include <memory>

#include "models/recipe.h"

namespace shardline::graphsage {

std::unique_ptr<Recipe> MakeRecipe();

}  // namespace shardline::graphsage
