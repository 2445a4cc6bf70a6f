#include <nlohmann/json.hpp>

#include "python/binding.h"

namespace quire::python {
namespace {

using serving::Attachment;
using namespace nb::literals;

Attachment& last_of(HeldAttachments& held) {
  return held.attachments.list.at(held.attachments.list.size() - 1);
}

}  // namespace

void bind_media(nb::module_& module) {
  nb::class_<HeldAttachments>(module, "Attachments")
      .def("__init__",
           [](HeldAttachments* self, std::string_view changes) {
             auto json = std::make_shared<const Json>(parse_json(changes));
             new (self) HeldAttachments{{.changes = json.get()}, json};
           })
      .def("begin",
           [](HeldAttachments& self, std::string_view kind, const std::string& field) {
             using enum Attachment::Kind;
             self.attachments.list.push_back({kind == "image"   ? image
                                              : kind == "video" ? video
                                                                : audio,
                                              field});
           })
      .def(
          "set_timing",
          [](HeldAttachments& self, std::optional<double> rate, const std::vector<int>& indices,
             std::optional<int> total) { last_of(self).frames = {rate, indices, total}; },
          "rate"_a.none(), "indices"_a, "total"_a.none())
      .def("add_url",
           [](HeldAttachments& self, const std::string& url) {
             last_of(self).sources.emplace_back(Attachment::Url{url});
           })
      .def("add_file",
           [](HeldAttachments& self, const nb::bytes& file) {
             last_of(self).sources.emplace_back(Attachment::File{{file.c_str(), file.size()}});
           })
      .def("add_pixels",
           [](HeldAttachments& self, const nb::bytes& pixels, int height, int width, int channels) {
             Attachment& last = last_of(self);
             try {
               last.sources.emplace_back(media::image_from_pixels(
                   {static_cast<const uint8_t*>(pixels.data()), pixels.size()}, {height, width},
                   channels));
             } catch (const Error& fault) {
               throw RequestError(last.field, "{} cannot be used: {}.", last.field, fault.what());
             }
           });
}

}  // namespace quire::python
