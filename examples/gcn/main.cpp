// Trains a graph convolutional network with Oarlock's public API alone.

#include <charconv>
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <stdexcept>
#include <string>

#include "model.h"

namespace {

constexpr int kEpochs = 200;

struct Settings {
  std::string data;
  std::string plugin;
  std::string device = "cpu";
  int seed = 0;
  int threads = oarlock::num_threads();
};

int parse_integer(const std::string& option, const std::string& text) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || *end != '\0') {
    throw std::runtime_error(option + " takes an integer, not \"" + text + '"');
  }
  return value;
}

Settings parse_settings(int argc, char** argv) {
  Settings settings;
  for (int i = 1; i < argc; i += 2) {
    const std::string option = i + 1 < argc ? argv[i] : "";
    if (option == "--data") {
      settings.data = argv[i + 1];
    } else if (option == "--plugin") {
      settings.plugin = argv[i + 1];
    } else if (option == "--device") {
      settings.device = argv[i + 1];
    } else if (option == "--seed") {
      settings.seed = parse_integer(option, argv[i + 1]);
    } else if (option == "--threads") {
      settings.threads = parse_integer(option, argv[i + 1]);
    } else {
      throw std::runtime_error(
          "the options are --data FOLDER, --plugin FILE, --device NAME, --seed N and --threads N");
    }
  }
  return settings;
}

void train(const Settings& settings) {
  oarlock::set_num_threads(settings.threads);
  if (!settings.plugin.empty()) oarlock::load_backend(settings.plugin);
  const oarlock::Device device(settings.device);
  const Dataset data = settings.data.empty() ? generate_dataset() : read_dataset(settings.data);
  std::printf("%s: %" PRId64 " nodes, %zu edges; on %s with %d threads\n",
              settings.data.empty() ? "a generated graph (not real data)" : settings.data.c_str(),
              data.num_nodes(), data.edge_src.size(), device.name().c_str(), settings.threads);

  Gcn model(data, settings.seed, device);
  std::chrono::duration<double, std::milli> elapsed{};
  for (int epoch = 1; epoch <= kEpochs; ++epoch) {
    const auto start = std::chrono::steady_clock::now();
    const double loss = model.train_epoch();
    elapsed += std::chrono::steady_clock::now() - start;
    if (epoch % 20 == 0) {
      std::printf("epoch %3d  loss %.4f  validation accuracy %.1f%%\n", epoch, loss,
                  100 * model.accuracy(kValidation));
    }
  }
  std::printf("time of an epoch %.3f ms\n", elapsed.count() / kEpochs);
  std::printf("checksum %016" PRIx64 "\n", model.checksum());
  std::printf("test accuracy %.1f%%\n", 100 * model.accuracy(kTest));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    train(parse_settings(argc, argv));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "gcn: %s\n", error.what());
    return 1;
  }
}
