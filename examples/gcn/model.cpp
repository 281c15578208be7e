#include "model.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <ranges>

using namespace oarlock;

namespace {

constexpr int64_t kHidden = 16;
constexpr double kLearningRate = 0.01;
constexpr double kWeightDecay = 5e-4;

enum { kFirstWeight, kFirstBias, kSecondWeight, kSecondBias };

std::vector<int32_t> with_self_loops(std::vector<int32_t> ends, int64_t num_nodes) {
  for (int32_t node = 0; node < num_nodes; ++node) ends.push_back(node);
  return ends;
}

/// For each edge, the number of edges that share this end.
Tensor degrees(const Groups& ends) { return gather(cast(ends.counts(), DType::float32), ends); }

}  // namespace

Gcn::Gcn(const Dataset& data, uint64_t seed, Device device)
    : data_(data),
      device_(device),
      random_(seed),
      words_(upload(data.words), upload(data.word_nodes), std::ranges::max(data.words) + int64_t{1},
             {.num_dst = data.num_nodes()}),
      citations_(upload(with_self_loops(data.edge_src, data.num_nodes())),
                 upload(with_self_loops(data.edge_dst, data.num_nodes())), data.num_nodes()),
      word_weights_(1 / degrees(words_.dst())),
      citation_weights_(1 / sqrt(degrees(citations_.src()) * degrees(citations_.dst()))),
      labels_(upload(data.labels)),
      training_nodes_(nodes_in(kTrain)) {
  const int64_t classes = std::ranges::max(data.labels) + int64_t{1};
  add_parameter(glorot(words_.num_src(), kHidden), kWeightDecay);
  add_parameter(Tensor::zeros({kHidden}, DType::float32, {.device = device}), kWeightDecay);
  add_parameter(glorot(kHidden, classes));
  add_parameter(Tensor::zeros({classes}, DType::float32, {.device = device}));
}

void Gcn::add_parameter(const Tensor& value, double weight_decay) {
  parameters_.push_back({value, value * 0, value * 0, weight_decay});
}

Tensor Gcn::glorot(int64_t rows, int64_t columns) {
  const float bound = std::sqrt(6.0F / static_cast<float>(rows + columns));
  std::vector<float> values(rows * columns);
  for (float& value : values) value = (2 * random_.uniform() - 1) * bound;
  return reshape(upload(values), {rows, columns});
}

/// Drops half of the elements, and doubles the rest.
Tensor Gcn::dropout(const Tensor& x) {
  std::vector<float> factors(x.numel());
  uint64_t coins = 0;
  for (size_t i = 0; i < factors.size(); ++i, coins >>= 1) {
    if (i % 64 == 0) coins = random_.bits();
    factors[i] = static_cast<float>(2 * static_cast<int>(coins & 1));
  }
  return x * reshape(upload(factors), x.shape());
}

Tensor Gcn::logits(bool training) {
  const auto drop = [&](const Tensor& x) { return training ? dropout(x) : x; };
  const auto convolve = [&](const Tensor& x, int bias) {
    return aggregate(x, citations_, {.weight = citation_weights_}) + parameters_[bias].value;
  };
  const Tensor embedded =
      aggregate(parameters_[kFirstWeight].value, words_, {.weight = drop(word_weights_)});
  const Tensor hidden = relu(convolve(embedded, kFirstBias));
  return convolve(addmm({}, drop(hidden), parameters_[kSecondWeight].value), kSecondBias);
}

double Gcn::train_epoch() {
  const auto values =
      parameters_ | std::views::transform(&Parameter::value) | std::ranges::to<std::vector>();
  Tensor loss;
  std::vector<Tensor> gradients;
  {
    const Tape tape;
    const Tensor scores = gather(logits(true), training_nodes_);
    const Tensor truth = reshape(gather(labels_, training_nodes_), {-1, 1});
    loss =
        mean(logsumexp(scores, {.axis = 1, .keepdims = true}) - take_along_axis(scores, truth, 1));
    gradients = grad({loss}, values);
  }
  ++steps_;
  for (size_t i = 0; i < parameters_.size(); ++i) adam_step(parameters_[i], gradients[i]);
  return loss.item();
}

void Gcn::adam_step(Parameter& parameter, const Tensor& gradient) const {
  auto& [value, mean_gradient, mean_square, weight_decay] = parameter;
  const Tensor decayed = gradient + weight_decay * value;
  mean_gradient = 0.9 * mean_gradient + 0.1 * decayed;
  mean_square = 0.999 * mean_square + 0.001 * decayed * decayed;
  const Tensor spread = sqrt(mean_square / (1 - std::pow(0.999, steps_))) + 1e-8;
  value = value - kLearningRate / (1 - std::pow(0.9, steps_)) * mean_gradient / spread;
}

Tensor Gcn::nodes_in(Split split) const {
  std::vector<int32_t> nodes;
  for (int32_t node = 0; node < data_.num_nodes(); ++node) {
    if (data_.splits[node] == split) nodes.push_back(node);
  }
  return upload(nodes);
}

double Gcn::accuracy(Split split) {
  const Tensor guesses = cast(argmax(logits(false), {.axis = 1}), DType::int32);
  const Tensor right = gather(equal(guesses, labels_), nodes_in(split));
  return mean(right, {.dtype = DType::float32}).item();
}

uint64_t Gcn::checksum() const {
  uint64_t hash = 0xCBF29CE484222325;  // FNV-1a, a word at a time
  for (const Parameter& parameter : parameters_) {
    for (const float value : parameter.value.to_vector<float>()) {
      hash = (hash ^ std::bit_cast<uint32_t>(value)) * 0x100000001B3;
    }
  }
  return hash;
}
