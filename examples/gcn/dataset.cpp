#include "dataset.h"

#include <algorithm>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <string>

#include "random.h"

namespace {

void read_pairs(const std::filesystem::path& path, std::vector<int32_t>& firsts,
                std::vector<int32_t>& seconds) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot read " + path.string());
  std::string line;
  for (int number = 1; std::getline(file, line); ++number) {
    if (number == 1 && line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);  // a byte order mark
    std::istringstream fields(line);
    if ((fields >> std::ws).eof()) continue;
    int32_t first = -1;
    int32_t second = -1;
    std::string rest;
    if (!(fields >> first >> second) || fields >> rest || first < 0 || second < 0) {
      throw std::runtime_error(path.string() + ", line " + std::to_string(number) +
                               ": expected two integers of 0 or more");
    }
    firsts.push_back(first);
    seconds.push_back(second);
  }
}

}  // namespace

Dataset read_dataset(const std::filesystem::path& folder) {
  Dataset data;
  read_pairs(folder / "nodes.txt", data.labels, data.splits);
  read_pairs(folder / "edges.txt", data.edge_src, data.edge_dst);
  read_pairs(folder / "words.txt", data.word_nodes, data.words);
  const auto has = [&](Split split) { return std::ranges::count(data.splits, split) > 0; };
  if (!has(kTrain) || !has(kTest) || data.words.empty()) {
    throw std::runtime_error(folder.string() + " needs words, training nodes and test nodes");
  }
  return data;
}

Dataset generate_dataset() {
  constexpr int32_t kClasses = 7;
  constexpr int32_t kNodes = 400 * kClasses;
  constexpr int32_t kWords = 200 * kClasses;
  Random random(1);
  Dataset data;
  for (int32_t node = 0; node < kNodes; ++node) {
    const int32_t label = node % kClasses;
    // Nodes and words belong to the class of their number.
    const auto draw = [&](int32_t count, float own_share) {
      const bool own = random.uniform() < own_share;
      return own ? random.below(count / kClasses) * kClasses + label : random.below(count);
    };
    data.labels.push_back(label);
    data.splits.push_back(node < 140 ? kTrain : node < 640 ? kValidation : kTest);
    for (int i = 0; i < 18; ++i) {
      data.word_nodes.push_back(node);
      data.words.push_back(draw(kWords, 0.3F));
    }
    for (int i = 0; i < 2; ++i) {
      const int32_t cited = draw(kNodes, 0.8F);
      data.edge_src.insert(data.edge_src.end(), {node, cited});
      data.edge_dst.insert(data.edge_dst.end(), {cited, node});
    }
  }
  return data;
}
