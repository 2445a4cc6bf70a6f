// Holds each back end's encoders, and what it does with their features, to the reference.

#include <filesystem>
#include <fstream>
#include <numeric>

#include <fmt/core.h>
#include <nlohmann/json.hpp>
#include <unistd.h>

#include "backends/against_reference.h"
#include "models/vision/vision.h"
#include "support/random.h"

namespace quire::test {
namespace {

constexpr auto kText = R"({"vocab_size": 97, "hidden_size": 64, "intermediate_size": 88,
  "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32})";
constexpr auto kVit = R"({"hidden_size": 48, "intermediate_size": 52, "num_hidden_layers": 2,
  "num_attention_heads": 2, "patch_size": 3, "image_size": 24})";
constexpr auto kQwen = R"({"vision_start_token_id": 1, "vision_end_token_id": 2,
  "image_token_id": 3, "video_token_id": 4,
  "text_config": {"rope_parameters": {"rope_type": "default", "mrope_section": [6, 5, 5]}},
  "vision_config": {"depth": 2, "num_heads": 2, "out_hidden_size": 64, "window_size": 12,
    "fullatt_block_indexes": [1], "num_position_embeddings": 25, "deepstack_visual_indexes": [0]}})";
constexpr auto kQwenProcessor = R"({"min_pixels": 36, "max_pixels": 1200})";

constexpr int kFrames = 37;
constexpr int kBands = 8;

engine::SchedulerConfig config_with(int pages, int page_rows) {
  return {.limits = {.rows = 4, .tokens = 70, .outputs = 70, .context = 200, .page_size = 16},
          .pages = 60,
          .media = {{.rows = 3, .tokens = 200, .outputs = 200, .context = 200, .page_size = 16},
                    pages,
                    page_rows}};
}

Program passed(Program program) {
  fuse(program);
  select_early(program);
  return program;
}

std::shared_ptr<const models::Vision> vision_of(const models::Config& config,
                                                const char* processor) {
  const std::filesystem::path folder = fmt::format("{}quire-{}", testing::TempDir(), ::getpid());
  std::filesystem::create_directory(folder);
  std::ofstream(folder / "preprocessor_config.json") << processor;
  auto vision = models::open_vision(config, folder, "");
  std::filesystem::remove_all(folder);
  return vision;
}

engine::Request empty_request(Random& random) {
  return {.sampling = {.seed = static_cast<uint64_t>(random.between(0, 999)),
                       .temperature = 1,
                       .logprobs = 0,
                       .prompt_logprobs = 0},
          .max_tokens = random.between(3, 12)};
}

void add_image(const models::Vision& vision, Random& random, engine::Request& request) {
  media::Image image{{random.between(6, 50), random.between(6, 50)}};
  image.rgb.resize(3 * image.size.pixels());
  for (uint8_t& value : image.rgb) value = random.between(0, 255);
  for (const auto& part : vision.read_image(image, Json::object(), 100).parts) {
    const auto* piece = std::get_if<models::Passage::Piece>(&part);
    if (piece == nullptr) continue;
    const auto at = static_cast<int>(request.prompt.size());
    request.media.inserts.push_back({piece->item,
                                     at,
                                     vision.traits().items.attends_both_ways,
                                     piece->columns,
                                     {at, at, at},
                                     at + piece->columns});
    request.prompt.resize(at + piece->item->feature_count(), vision.traits().image.filler);
  }
}

class Encoder : public testing::TestWithParam<Target> {
 protected:
  static void compare_sight(const char* name, const char* type, const char* own,
                            const char* processor) {
    Json whole{{"model_type", type},
               {"architectures", {std::string(name) + "ForConditionalGeneration"}},
               {"text_config", Json::parse(kText)},
               {"vision_config", Json::parse(kVit)}};
    whole.merge_patch(Json::parse(own));
    const auto config = models::Config::parse(whole.dump());
    const auto vision = vision_of(config, processor);
    const Program program =
        passed(models::build_model(config, *models::random_weights(), {.vision = vision}).program);
    Random random(1);
    std::vector<engine::Request> requests;
    for (const int images : {1, 2, 0, 1, 2}) {
      engine::Request& request = requests.emplace_back(empty_request(random));
      for (int i = 0; i <= images; ++i) {
        if (i > 0) add_image(*vision, random, request);
        for (const TokenId token : random.tokens(random.between(2, 9), program.vocab_size()))
          request.prompt.push_back(token);
      }
    }
    expect_as_reference(GetParam(), program, config_with(9, 16), std::move(requests));
  }
};

TEST_P(Encoder, WindowsAndRotaryCoordinates) {
  compare_sight("Qwen2_5_VL", "qwen2_5_vl", kQwen, kQwenProcessor);
}
TEST_P(Encoder, AStretchedGridAndDeepFeatures) {
  compare_sight("Qwen3VL", "qwen3_vl", kQwen, kQwenProcessor);
}
TEST_P(Encoder, AveragesAndAttentionBothWays) {
  compare_sight("Gemma3", "gemma3", R"({"mm_tokens_per_image": 16, "boi_token_index": 1,
    "eoi_token_index": 2, "image_token_index": 3,
    "text_config": {"sliding_window": 11, "sliding_window_pattern": 2}})",
                R"({"size": 24})");
}

TEST_P(Encoder, AClassToken) {
  compare_sight("Llava", "llava",
                R"({"image_token_index": 3, "text_config": {"model_type": "llama"},
    "vision_config": {"model_type": "clip_vision_model"}})",
                R"({"size": {"shortest_edge": 24}, "crop_size": 24})");
}

TEST_P(Encoder, ConvolutionsAndAttentionOverASource) {
  const Program program = random_model(fmt::format(
      R"({{"model_type": "whisper", "vocab_size": 97, "d_model": 128, "num_mel_bins": {},
           "max_source_positions": {}, "encoder_layers": 1, "decoder_layers": 2,
           "encoder_attention_heads": 2, "decoder_attention_heads": 2,
           "encoder_ffn_dim": 72, "decoder_ffn_dim": 40}})",
      kBands, kFrames));
  Random random(1);
  std::vector<engine::Request> requests;
  for (const int length : {4, 90, 1, 17, 3, 33}) {
    std::vector<float> taps(size_t{2} * 3 * kBands * kFrames);
    for (float& tap : taps) tap = static_cast<float>(random.between(-100, 100)) / 100;
    const std::span bytes = std::as_bytes(std::span(taps));
    MediaItem item{.inputs = {bytes.begin(), bytes.end()},
                   .patches = std::vector<Patch>(kFrames),
                   .sources = std::vector<int32_t>(kFrames)};
    std::iota(item.sources.begin(), item.sources.end(), 0);
    engine::Request& request = requests.emplace_back(empty_request(random));
    request.prompt = random.tokens(length, program.vocab_size());
    request.media.source = seal(std::move(item));
  }
  expect_as_reference(GetParam(), program, config_with(3, 48), std::move(requests));
}

INSTANTIATE_TEST_SUITE_P(Backends, Encoder, testing::ValuesIn(all_targets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace quire::test
