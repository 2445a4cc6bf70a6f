// Where each format keeps the parts of a matrix. All that a matrix's tensors say is checked against
// its shape, so that a format which only resembles one of these is refused.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include <fmt/format.h>

#include "base/error.h"
#include "base/rounding.h"
#include "models/quantized/ggml_blocks.h"
#include "models/quantized/scaled_matrix.h"

namespace quire::models {
namespace {

using Method = QuantizationSettings::Method;
using Shape = std::vector<int64_t>;
using Tensor = hub::StoredTensor;

class Opener {
 public:
  Opener(const hub::Checkpoint::Tensors& tensors, const std::string& name, const WeightSpec& weight,
         const QuantizationSettings& settings)
      : tensors_(tensors), name_(name), settings_(settings), codes_(tensors.at(name)) {
    const Shape shape = weight.stored_shape();
    if (weight.role != WeightSpec::Role::matrix || shape.size() > 3 ||
        settings.method == Method::none)
      refuse(fmt::format("has type {}, but {}", codes_.type_name,
                         settings.method == Method::none ? "config.json names no quantization"
                                                         : "only a matrix can be quantized"));
    const auto height = static_cast<int>(shape.end()[-2]);
    const auto width = static_cast<int>(shape.back());
    // These quantizers go by outputs, whichever way the plain tensor lies.
    const bool by_outputs = settings.method == Method::awq || settings.method == Method::gptq ||
                            settings.method == Method::mxfp4;
    matrix_->turned =
        by_outputs && weight.view && weight.view->input_stride > 1 && weight.columns == height;
    matrix_->shape = {shape.size() == 3 ? static_cast<int>(shape[0]) : 1,
                      matrix_->turned ? width : height, matrix_->turned ? height : width};
    is_stacked_ = shape.size() == 3;
    matrix_->tensors = {&codes_};
  }

  std::unique_ptr<StoredMatrix> open() {
    const std::string& type = codes_.type_name;
    const Method method = settings_.method;
    if (method == Method::gguf) {
      check_shape("", codes_, with_stack({size().outputs, size().inputs}));
      std::unique_ptr<StoredMatrix> blocks = open_ggml_blocks(codes_, size());
      if (!blocks)
        refuse(fmt::format("has type {}, but Quire reads only {}", type, ggml_block_types()));
      return blocks;
    }
    if (method == Method::awq || method == Method::gptq) {
      require_type("", codes_, "I32");
      open_by_inputs(method == Method::awq);
    } else if (type == "I32" && method == Method::compressed_tensors) {
      open_packed_integers();
    } else if (type == "I8" && method == Method::compressed_tensors) {
      open_bytes(Code::int8);
    } else if (type == "U8" && method != Method::fp8) {
      open_fp4();
    } else if (type == "F8_E4M3") {
      open_bytes(Code::fp8);
    } else {
      refuse(fmt::format("has type {}, which Quire does not read in {}", type, name_of(method)));
    }
    // Only inputs in fp8 have a use for these.
    for (const char* suffix :
         {".input_scale", ".input_zero_point", ".input_global_scale", ".activation_scale"})
      take(suffix);
    return std::move(matrix_);
  }

 private:
  const MatrixShape& size() const { return matrix_->shape; }
  int64_t all_rows() const { return int64_t{size().stacked} * size().outputs; }

  [[noreturn]] void refuse(std::string_view fault) const {
    throw Error("{}: {} {}", codes_.file->path().string(), name_, fault);
  }

  // A suffix with a dot replaces ".weight", and any other follows the whole name.
  const Tensor* take(std::string_view suffix) {
    const std::string stem = suffix.starts_with('.') ? name_.substr(0, name_.rfind('.')) : name_;
    const auto found = tensors_.find(stem + std::string(suffix));
    return found == tensors_.end() ? nullptr : matrix_->tensors.emplace_back(&found->second);
  }

  const Tensor& need(std::string_view suffix) {
    const Tensor* tensor = take(suffix);
    if (tensor == nullptr)
      refuse(fmt::format("is quantized, but has no tensor {} beside it", suffix));
    return *tensor;
  }

  const Tensor* take(std::string_view suffix, bool is_needed) {
    return is_needed ? &need(suffix) : take(suffix);
  }

  Shape with_stack(Shape shape) const {
    if (is_stacked_) shape.insert(shape.begin(), size().stacked);
    return shape;
  }

  static std::string part(std::string_view what) {
    return what.empty() ? "" : fmt::format("{} of ", what);
  }

  void check_shape(std::string_view what, const Tensor& tensor, const Shape& wanted) const {
    if (!tensor.strides.empty() && !tensor.type)
      refuse("has a tensor that is not stored row by row");
    if (tensor.shape == wanted) return;
    refuse(fmt::format("has {}shape [{}], but config.json calls for [{}]", part(what),
                       fmt::join(tensor.shape, ", "), fmt::join(wanted, ", ")));
  }

  void require_type(std::string_view what, const Tensor& tensor, std::string_view type) const {
    if (tensor.type_name != type)
      refuse(fmt::format("has {}type {}, where {} has {}", part(what), tensor.type_name,
                         name_of(settings_.method), type));
  }

  // How many of `count` rows or columns share each of `scales`.
  int block_size(int count, int64_t scales, std::span<const int> named) const {
    if (scales == 1) return count;
    if (scales == count) return 1;
    std::set<int> fitting;
    for (const int size : named) {
      if (ceil_div(count, size) == scales) fitting.insert(size);
    }
    if (fitting.size() != 1)
      refuse(fmt::format("has {} scales along {} weights, which config.json does not explain",
                         scales, count));
    return *fitting.begin();
  }

  // Only one matrix's codes can be stored by inputs, or share words among outputs.
  void set_codes(PackedGrid grid) {
    grid.rows = size().outputs;
    grid.columns = size().inputs;
    check_shape("", codes_, grid.transposed ? grid.shape() : with_stack(grid.shape()));
    if (grid.transposed && is_stacked_) refuse("cannot be stacked in this format");
    grid.rows = all_rows();
    matrix_->codes = grid;
  }

  void set_scales(Code code, const Tensor& tensor, bool transposed = false) {
    if (!ScaleGrid::can_read(tensor))
      refuse(fmt::format("has scales of type {}", tensor.type_name));
    Shape shape = tensor.shape;
    const bool each_matrix = is_stacked_ && element_count(tensor) > 1;
    if (each_matrix && shape[0] == size().stacked) shape.erase(shape.begin());
    if (shape.size() == 4 && shape[1] == 1 && shape[3] == 1) shape = {shape[0], shape[2]};
    if (element_count(tensor) == 1) shape.clear();
    shape.resize(2, 1);
    if (transposed) std::swap(shape[0], shape[1]);
    const int64_t rows = shape[0] * (each_matrix ? size().stacked : 1);
    if (rows * shape[1] != element_count(tensor) || element_count(tensor) == 0)
      refuse(fmt::format("has scales of shape [{}]", fmt::join(tensor.shape, ", ")));
    matrix_->block_height = block_size(size().outputs, shape[0], settings_.block_heights);
    matrix_->block_width = block_size(size().inputs, shape[1], settings_.group_sizes);
    matrix_->scales = {&tensor, rows, static_cast<int>(shape[1]), transposed};

    Scheme& scheme = matrix_->quantization.scheme = {code};
    if (shape[1] == 1) return;
    scheme = {code, Scaling::group, std::gcd(matrix_->block_width, kSlab)};
    if (scheme.group < (has_fine_groups(code) ? 16 : 32))
      refuse(fmt::format("has groups of {}, which are too small", matrix_->block_width));
  }

  void set_zeros(PackedGrid grid, std::string_view type) {
    require_type("zeros", *grid.tensor, type);
    grid.rows = matrix_->scales.rows;
    grid.columns = matrix_->scales.columns;
    // Without packing, they have the very shape of the scales.
    check_shape("zeros", *grid.tensor,
                grid.packs_rows ? grid.shape() : matrix_->scales.tensor->shape);
    matrix_->zeros = grid;
    matrix_->quantization.scheme.scaling = Scaling::zero_point;
  }

  // With activation order, the inputs of a group lie anywhere. They are brought together.
  void set_order(const Tensor* tensor) {
    if (tensor == nullptr) return;
    require_type("g_idx", *tensor, "I32");
    check_shape("g_idx", *tensor, {size().inputs});
    std::vector<int32_t> groups(size().inputs);
    tensor->file->read(tensor->offset, std::as_writable_bytes(std::span(groups)));
    if (std::ranges::count(groups, -1) == std::ssize(groups)) return;  // It was never set.
    std::vector<int> order(groups.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](int input) { return groups[input]; });
    for (int i = 0; i < size().inputs; ++i) {
      if (groups[order[i]] != i / matrix_->block_width)
        refuse(fmt::format("has a g_idx that does not make groups of {}", matrix_->block_width));
    }
    if (!std::ranges::is_sorted(order))
      matrix_->quantization.order = std::make_shared<const std::vector<int>>(std::move(order));
  }

  // The shape of the codes tells their bits, which may differ from layer to layer.
  int bits_in(int64_t words) const { return words == ceil_div(size().inputs, 4) ? 8 : 4; }

  void open_by_inputs(bool is_awq) {
    const int bits = is_awq || codes_.shape.empty() ? 4 : bits_in(codes_.shape[0]);
    PackedGrid grid{.tensor = &codes_,
                    .bits = bits,
                    .transposed = true,
                    .packs_rows = is_awq,
                    .interleaved = is_awq};
    set_codes(grid);
    set_scales(bits == 4 ? Code::int4 : Code::int8, need(".scales"), true);
    grid.tensor = &need(".qzeros");
    grid.packs_rows = true;
    // A zero of 0 borrowed from its neighbour when the whole word was made less.
    if (settings_.zeros_are_one_less) grid.bias = bits == 4 ? 0x11111111 : 0x01010101;
    set_zeros(grid, "I32");
    if (!is_awq) set_order(take(".g_idx", settings_.needs_order));
  }

  void open_packed_integers() {
    const int bits = codes_.shape.empty() ? 4 : bits_in(codes_.shape.back());
    set_codes({.tensor = &codes_, .bits = bits});
    set_scales(bits == 4 ? Code::int4 : Code::int8, need("_scale"));
    if (const Tensor* zeros = take("_zero_point", settings_.needs_zeros))
      set_zeros({.tensor = zeros, .bits = bits, .packs_rows = true}, "I32");
    set_order(take("_g_idx", settings_.needs_order));
    take("_shape");
  }

  // Calibration leaves a scale of 0 for an expert that it never reached.
  void set_input_scale() {
    if (!matrix_->quantization.rounds_inputs || !settings_.fixes_input_scales) return;
    const Tensor* tensor = take(".input_scale");
    if (tensor == nullptr) tensor = take(".activation_scale");
    if (tensor == nullptr) return;
    const int64_t count = element_count(*tensor);
    if (!tensor->type || (count != 1 && count != size().stacked))
      refuse("needs one input scale for a matrix");
    const std::vector<float> scales =
        ScaleGrid{tensor, count, 1}.read(0, static_cast<int>(count), {0, 1});
    for (const float scale : scales) {
      if (!std::isfinite(scale) || scale < 0)
        refuse(fmt::format("has an input scale of {}", scale));
    }
    if (std::isnormal(std::ranges::min(scales)))
      matrix_->quantization.input_scale = std::ranges::max(scales);
  }

  void open_bytes(Code code) {
    set_codes({.tensor = &codes_, .bits = 8});
    // In spite of its name, the first is multiplied by.
    const Tensor* scales = take("_scale_inv");
    set_scales(code, scales != nullptr ? *scales : need("_scale"));
    // ModelOpt's blocks are weight-only, also among other formats.
    matrix_->quantization.rounds_inputs =
        settings_.rounds_inputs && (settings_.method != Method::modelopt ||
                                    matrix_->quantization.scheme.scaling == Scaling::row);
    if (code == Code::fp8) return set_input_scale();
    matrix_->is_signed = true;
    if (const Tensor* zeros = take("_zero_point", settings_.needs_zeros))
      set_zeros({.tensor = zeros, .bits = 8}, "I8");
    set_order(take("_g_idx", settings_.needs_order));
  }

  void open_fp4() {
    if (settings_.method == Method::mxfp4) {
      constexpr int kBlock = 32;
      check_shape("", codes_,
                  with_stack({size().outputs, ceil_div(size().inputs, kBlock), kBlock / 2}));
      if (size().inputs % kBlock != 0) refuse("does not fill its last block");
      matrix_->codes = {.tensor = &codes_, .bits = 4, .rows = all_rows(), .columns = size().inputs};
      return set_scales(Code::fp4, need("_scales"));
    }
    set_codes({.tensor = &codes_, .bits = 4});
    const Tensor& scales = need("_scale");
    set_scales(Code::fp4, scales);
    if (scales.type_name != "F8_E4M3") return;
    matrix_->quantization.scheme.scaling = Scaling::tiny;

    const bool divides = settings_.method == Method::compressed_tensors;
    const Tensor& global = need(divides ? "_global_scale" : "_scale_2");
    const int64_t count = element_count(global);
    if (!global.type || (count != 1 && count != size().stacked))
      refuse("needs one global scale for a matrix");
    matrix_->factors = ScaleGrid{&global, count, 1}.read(0, static_cast<int>(count), {0, 1});
    for (float& factor : matrix_->factors) {
      if (!std::isnormal(factor)) refuse(fmt::format("has a global scale of {}", factor));
      if (divides) factor = 1 / factor;
    }
  }

  const hub::Checkpoint::Tensors& tensors_;
  const std::string& name_;
  const QuantizationSettings& settings_;
  const Tensor& codes_;
  bool is_stacked_;
  std::unique_ptr<ScaledMatrix> matrix_ = std::make_unique<ScaledMatrix>();
};

}  // namespace

void name_packed_tensors(hub::Checkpoint::Tensors& tensors) {
  using Renaming = std::pair<std::string_view, std::string_view>;
  for (auto next = tensors.begin(); next != tensors.end();) {
    const auto one = next++;
    for (const auto& [old, plain] :
         {Renaming{".qweight", ".weight"}, {".weight_packed", ".weight"}, {"_blocks", ""}}) {
      if (one->second.type || !one->first.ends_with(old)) continue;
      const std::string name = one->first.substr(0, one->first.size() - old.size()).append(plain);
      if (tensors.emplace(name, one->second).second) tensors.erase(one);
      break;
    }
  }
}

std::unique_ptr<StoredMatrix> open_matrix(const hub::Checkpoint::Tensors& tensors,
                                          const std::string& name, const WeightSpec& weight,
                                          const QuantizationSettings& settings) {
  return Opener(tensors, name, weight, settings).open();
}

}  // namespace quire::models
