#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

enum Split : int32_t { kTrain, kValidation, kTest, kUnused };

/// Documents that cite each other, each a set of words and with a label.
struct Dataset {
  std::vector<int32_t> labels, splits;
  std::vector<int32_t> edge_src, edge_dst;
  /// Node `word_nodes[i]` has word `words[i]`.
  std::vector<int32_t> word_nodes, words;

  int64_t num_nodes() const { return std::ssize(labels); }
};

/// From `nodes.txt` ("label split" for each node), `edges.txt` ("src dst") and `words.txt`
/// ("node word").
Dataset read_dataset(const std::filesystem::path& folder);

/// Of about Cora's size. Words and citations lean towards a node's own class.
Dataset generate_dataset();
