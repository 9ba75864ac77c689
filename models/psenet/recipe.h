#pragma once

#include <memory>

#include "models/recipe.h"

namespace shardline::psenet {

std::unique_ptr<Recipe> MakeRecipe();

}  // namespace shardline::psenet
