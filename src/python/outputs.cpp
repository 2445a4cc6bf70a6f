#include "library/mailbox.h"
#include "python/binding.h"

namespace quire::python {
namespace {

using serving::Output;
using serving::ScoredToken;

nb::list ids_of(const Output& output) {
  nb::list ids;
  for (const ScoredToken& scored : output.tokens) ids.append(scored.token);
  return ids;
}

// For each token, its own (id, logprob, rank) and then those of the alternatives.
nb::list scores_of(const std::vector<ScoredToken>& tokens) {
  nb::list all;
  for (const ScoredToken& scored : tokens) {
    nb::list entries;
    entries.append(nb::make_tuple(scored.token, scored.logprob, scored.rank));
    int rank = 0;
    for (const TokenLogprob& other : scored.alternatives)
      entries.append(nb::make_tuple(other.token, other.logprob, ++rank));
    all.append(entries);
  }
  return all;
}

// (reason, stop token or string, fault)
nb::object ending_of(const Output& output) {
  if (!output.ending) return nb::none();
  return nb::make_tuple(name_of(output.ending->reason), output.ending->stop, output.ending->fault);
}

nb::object timings_of(const Output& output) {
  if (!output.timings) return nb::none();
  return nb::make_tuple(output.timings->queued, output.timings->prefill, output.timings->decode);
}

}  // namespace

void bind_outputs(nb::module_& module) {
  using library::Mailbox;
  nb::class_<Output>(module, "Output")
      .def_ro("choice", &Output::choice)
      .def_ro("text", &Output::text)
      .def_ro("cached_tokens", &Output::cached_tokens)
      .def_ro("last", &Output::last)
      .def_prop_ro("token_ids", ids_of)
      .def_prop_ro("scores", [](const Output& self) { return scores_of(self.tokens); })
      .def_prop_ro("prompt_scores",
                   [](const Output& self) { return scores_of(self.prompt_scores); })
      .def_prop_ro("ending", ending_of)
      .def_prop_ro("timings", timings_of)
      .def("vectors", [](const Output& self, const library::Session& session) {
        serving::check_finite(self.vectors, session.service().model().dtype);
        return nb::bytearray(self.vectors.data(), self.vectors.size() * sizeof(float));
      });
  nb::class_<Mailbox>(module, "Mailbox")
      .def(nb::new_([] { return std::make_shared<Mailbox>(); }))
      .def("fileno", &Mailbox::descriptor)
      .def(
          "take",
          [](Mailbox& self, int milliseconds) {
            return self.take(std::chrono::milliseconds(milliseconds));
          },
          WithoutGil());
}

}  // namespace quire::python
