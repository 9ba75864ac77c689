// The arithmetic for one element, which the CPU's vectors and the GPU's threads share so that they
// give the same bits. A file includes this inside a namespace, after it has defined the types
// Floats and Words, the functions All, Sqrt, Max, Min and ShiftDown, and SHARDLINE_LANEWISE.

SHARDLINE_LANEWISE void Advance(Rule rule, const Coefficients& c, Floats gradient, Floats& weight,
                                Floats& first, Floats& second) {
  const Floats g = All(c.gradient_scale) * gradient + All(c.l2) * weight;
  if (rule == Rule::kFtrl) {
    const Floats before = Sqrt(first + All(c.first_square));
    first = first + g * g;
    const Floats after = Sqrt(first + All(c.first_square));
    second = second + (g + All(c.shrinkage) * weight - (after - before) / All(c.rate) * weight);
    const Floats within = Min(Max(second, All(-c.l1)), All(c.l1));
    weight = (within - second) / Max(after / All(c.rate) + All(c.curvature), All(1e-30f));
    return;
  }
  Floats direction = g;
  if (rule == Rule::kMomentum || rule == Rule::kNesterov) {
    first = All(c.momentum) * first + g;
    direction = rule == Rule::kNesterov ? g + All(c.momentum) * first : first;
  } else if (rule == Rule::kAdagrad) {
    first = first + g * g;
    direction = g / (Sqrt(first) + All(c.epsilon));
  } else if (rule == Rule::kAdam) {
    first = first + All(c.mean_gain) * (g - first);
    second = second + All(c.square_gain) * (g * g - second);
    direction = first / (Sqrt(second) + All(c.epsilon));
  }
  weight = All(c.shrink) * weight - All(c.rate) * direction;
}

// An element's term of Summary::checksum. Its `salt` is its position times kSaltStep.
inline constexpr uint32_t kSaltStep = 0x9e3779b1;
SHARDLINE_LANEWISE Words ChecksumTerm(Words bits, Words salt) {
  Words mixed = bits + salt;
  mixed = (mixed ^ ShiftDown(mixed)) * All(0x85ebca77U);
  return mixed ^ ShiftDown(mixed);
}
