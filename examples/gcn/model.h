#pragma once

#include <oarlock/oarlock.h>

#include <vector>

#include "dataset.h"
#include "random.h"

/// The two-layer graph convolutional network of Kipf and Welling (2017), trained with Adam.
class Gcn {
 public:
  Gcn(const Dataset& data, uint64_t seed, oarlock::Device device);

  /// One step on all training nodes. Returns the loss before it.
  double train_epoch();
  /// The share of the split's nodes that get the right label.
  double accuracy(Split split);
  /// A hash of every bit of the weights.
  uint64_t checksum() const;

 private:
  struct Parameter {
    oarlock::Tensor value, mean_gradient, mean_square;
    double weight_decay;
  };

  template <class T>
  oarlock::Tensor upload(const std::vector<T>& values) const {
    return oarlock::Tensor::from(values, {}, {.device = device_});
  }
  void add_parameter(const oarlock::Tensor& value, double weight_decay = 0);
  oarlock::Tensor glorot(int64_t rows, int64_t columns);
  oarlock::Tensor dropout(const oarlock::Tensor& x);
  oarlock::Tensor logits(bool training);
  oarlock::Tensor nodes_in(Split split) const;
  void adam_step(Parameter& parameter, const oarlock::Tensor& gradient) const;

  const Dataset& data_;
  oarlock::Device device_;
  Random random_;
  /// The sparse features are a graph too, with an edge from each word to each node that has it.
  oarlock::Graph words_;
  oarlock::Graph citations_;
  oarlock::Tensor word_weights_, citation_weights_, labels_, training_nodes_;
  std::vector<Parameter> parameters_;
  int steps_ = 0;
};
