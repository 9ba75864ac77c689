// Matrix factorisation of MovieLens ratings, with the client alone.
//
//   shardline launch --servers 2 --trainers 2 -- matrix_factorization [ratings.csv]
//
// A rating is the mean, plus the user's and the movie's bias, plus the product of their factors.
// With no file it learns generated ratings.

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iostream>
#include <numeric>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "shardline/status_macros.h"
#include "shardline/worker.h"

namespace {

// A row is the bias and then the factors.
constexpr int kDim = 17;
constexpr int kEpochs = 10;
constexpr size_t kBatch = 512;
constexpr float kPenalty = 0.1f;

struct Rating {
  uint64_t user = 0;
  uint64_t movie = 0;
  float stars = 0;
};

absl::StatusOr<std::vector<Rating>> ReadRatings(const std::string& path) {
  std::ifstream file(path);
  std::string line;
  if (!std::getline(file, line) || line.find("userId,movieId,rating") == std::string::npos) {
    return absl::InvalidArgumentError(path + ": expected a file that begins userId,movieId,rating");
  }
  const auto commas = std::ranges::count(line, ',');
  std::vector<Rating> ratings;
  for (int number = 2; std::getline(file, line); ++number) {
    if (absl::StripAsciiWhitespace(line).empty()) continue;
    const std::vector<std::string> cells = absl::StrSplit(line, ',');
    auto& [user, movie, stars] = ratings.emplace_back();
    if (std::ssize(cells) != commas + 1 || !absl::SimpleAtoi(cells[0], &user) ||
        !absl::SimpleAtoi(cells[1], &movie) || !absl::SimpleAtof(cells[2], &stars) ||
        !std::isfinite(stars)) {
      return absl::InvalidArgumentError(
          absl::StrCat(path, ":", number, ": expected two ids and a rating, between commas"));
    }
  }
  if (ratings.size() < 10) return absl::InvalidArgumentError(path + ": too few ratings");
  return ratings;
}

// Users like the movies of their own kind, of which there are two.
std::vector<Rating> GenerateRatings() {
  std::seed_seq seed = {1};
  std::mt19937_64 random(seed);
  std::normal_distribution<float> noise(0, 0.3f);
  std::vector<Rating> ratings(20'000);
  for (auto& [user, movie, stars] : ratings) {
    user = random() % 200;
    movie = random() % 300;
    stars = (user % 2 == movie % 2 ? 4.0f : 2.0f) + noise(random);
  }
  return ratings;
}

// One table's part in a batch.
struct Side {
  shardline::Table table;
  std::vector<uint64_t> ids;
  std::vector<float> rows;
};

class Factorization {
 public:
  Factorization(shardline::Worker& worker, shardline::Table users, shardline::Table movies,
                float mean)
      : worker_(worker), users_{users}, movies_{movies}, mean_(mean) {}

  // Pulls the batch's rows, and returns how far each prediction is above its rating.
  absl::StatusOr<std::vector<float>> Errors(std::span<const Rating> batch) {
    users_.ids.clear();
    movies_.ids.clear();
    for (const Rating& rating : batch) {
      users_.ids.push_back(rating.user);
      movies_.ids.push_back(rating.movie);
    }
    users_.rows.resize(batch.size() * kDim);
    movies_.rows.resize(batch.size() * kDim);
    RETURN_IF_ERROR(worker_.Pull(
        {{users_.table, users_.ids, users_.rows}, {movies_.table, movies_.ids, movies_.rows}}));
    std::vector<float> errors;
    for (size_t i = 0; i < batch.size(); ++i) {
      const float* user = &users_.rows[i * kDim];
      const float* movie = &movies_.rows[i * kDim];
      const float biased = mean_ + user[0] + movie[0];
      errors.push_back(std::inner_product(user + 1, user + kDim, movie + 1, biased) -
                       batch[i].stars);
    }
    return errors;
  }

  absl::Status Step(std::span<const Rating> batch) {
    ASSIGN_OR_RETURN(const std::vector<float> errors, Errors(batch));
    // The rows become their own gradients.
    for (size_t i = 0; i < users_.rows.size(); ++i) {
      const bool bias = i % kDim == 0;
      const float user = users_.rows[i];
      const float movie = movies_.rows[i];
      users_.rows[i] = errors[i / kDim] * (bias ? 1 : movie) + kPenalty * user;
      movies_.rows[i] = errors[i / kDim] * (bias ? 1 : user) + kPenalty * movie;
    }
    return worker_.PushAsync(
        {{users_.table, users_.ids, users_.rows}, {movies_.table, movies_.ids, movies_.rows}});
  }

 private:
  shardline::Worker& worker_;
  Side users_;
  Side movies_;
  const float mean_;
};

absl::Status Train(shardline::Worker& worker, const std::string& path) {
  ASSIGN_OR_RETURN(std::vector<Rating> ratings,
                   path.empty() ? GenerateRatings() : ReadRatings(path));
  // Every trainer draws the same orders, and takes its own batches of them.
  std::seed_seq seed = {2};
  std::mt19937_64 random(seed);
  std::ranges::shuffle(ratings, random);
  const std::span<Rating> test = std::span(ratings).first(ratings.size() / 10);
  const std::span<Rating> train = std::span(ratings).subspan(test.size());
  double sum = 0;
  for (const Rating& rating : train) sum += rating.stars;

  const shardline::Adagrad adagrad{.lr = 0.1};
  ASSIGN_OR_RETURN(const auto users,
                   worker.OpenTable({.name = "user", .dim = kDim, .optimizer = adagrad}));
  ASSIGN_OR_RETURN(const auto movies,
                   worker.OpenTable({.name = "movie", .dim = kDim, .optimizer = adagrad}));
  Factorization model(worker, users, movies, static_cast<float>(sum / std::ssize(train)));
  for (int epoch = 0; epoch < kEpochs; ++epoch) {
    std::ranges::shuffle(train, random);
    for (size_t at = worker.rank() * kBatch; at < train.size(); at += worker.trainers() * kBatch) {
      RETURN_IF_ERROR(model.Step(train.subspan(at, std::min(kBatch, train.size() - at))));
    }
  }

  RETURN_IF_ERROR(worker.Barrier());
  ASSIGN_OR_RETURN(const std::vector<float> errors, model.Errors(test));
  const double squares = std::inner_product(errors.begin(), errors.end(), errors.begin(), 0.0);
  std::cout << "data: " << (path.empty() ? "generated" : path) << "\n"
            << "test_rmse: " << std::sqrt(squares / std::ssize(errors)) << "\n";
  return absl::OkStatus();
}

absl::Status Run(const std::string& path) {
  ASSIGN_OR_RETURN(const bool served, shardline::ServeIfPserver());
  if (served) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto worker, shardline::Worker::FromEnvironment());
  return worker->Close(Train(*worker, path));
}

}  // namespace

int main(int argc, char** argv) {
  const absl::Status status = Run(argc > 1 ? argv[1] : "");
  if (status.ok()) return 0;
  std::cerr << "error: " << status.message() << "\n";
  return absl::IsInvalidArgument(status) ? 2 : 1;
}
