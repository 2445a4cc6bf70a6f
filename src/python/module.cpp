#include "base/version.h"
#include "library/mailbox.h"
#include "python/binding.h"
#include "serving/generation_defaults.h"

namespace quire::python {
namespace {

using library::Mailbox;
using library::Parameters;
using library::PoolingParameters;
using library::Session;
using namespace nb::literals;

// Messages may quote the name of a file, which need not be UTF-8.
void raise(PyObject* type, std::string_view message) {
  PyErr_SetObject(
      type, nb::steal(PyUnicode_DecodeUTF8(message.data(), std::ssize(message), "replace")).ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const RequestError& fault) {
    raise(PyExc_ValueError, library::explain(fault));
  } catch (const cli::UsageError& fault) {
    raise(PyExc_ValueError, fault.what());
  } catch (const Error& fault) {
    raise(PyExc_RuntimeError, fault.what());
  }
}

std::shared_ptr<Session> open_session(const cli::Words& flags) {
  struct Interrupted : std::exception {};
  try {
    ReleasedGil gil;
    return Session::open(flags, [&] {
      if (gil.is_interrupted()) throw Interrupted();
    });
  } catch (const Interrupted&) {
    throw nb::python_error();
  }
}

nb::list describe_flags() {
  nb::list all;
  for (const auto& [names, shape, help] : library::session_flags()) {
    const char* kind = shape == cli::Shape::toggle  ? "toggle"
                       : shape == cli::Shape::words ? "words"
                                                    : "word";
    all.append(nb::make_tuple(names, kind, help));
  }
  return all;
}

nb::dict sampling_defaults(const Session& session) {
  const serving::GenerationDefaults& defaults = session.service().defaults();
  const Sampling& sampling = defaults.sampling;
  nb::dict all;
  for (const auto& [name, value] : {std::pair{"temperature", sampling.temperature},
                                    {"top_p", sampling.top_p},
                                    {"min_p", sampling.min_p},
                                    {"repetition_penalty", sampling.repetition_penalty},
                                    {"presence_penalty", sampling.presence_penalty},
                                    {"frequency_penalty", sampling.frequency_penalty}})
    all[name] = nb::float_(nb::cast(fmt::format("{}", value)));  // 0.7, and not 0.699999988.
  all["top_k"] = sampling.top_k;
  if (defaults.max_tokens) all["max_tokens"] = *defaults.max_tokens;
  return all;
}

struct HeldAdapter {
  std::shared_ptr<const Adapter> adapter;
};

template <typename AnyParameters>
AnyParameters with_adapter(AnyParameters parameters, const HeldAdapter& held) {
  parameters.request.adapter = held.adapter;
  return parameters;
}

void bind_requests(nb::module_& module, SessionClass& session) {
  nb::class_<HeldAdapter>(module, "Adapter");  // NOLINT(bugprone-unused-raii)
  nb::class_<Parameters>(module, "Parameters")
      .def(nb::init<std::string_view>())
      .def("with_adapter", with_adapter<Parameters>);
  nb::class_<PoolingParameters>(module, "PoolingParameters")
      .def(nb::init<std::string_view>())
      .def("with_adapter", with_adapter<PoolingParameters>);
  session.def(
      "adapter",
      [](Session& self, int64_t number, const std::string& name, const std::string& path,
         bool reloads) { return HeldAdapter{self.adapter(number, {name, path}, reloads)}; },
      WithoutGil());
  nb::class_<Session::Ticket>(module, "Ticket")
      .def_ro("prompt", &Session::Ticket::prompt)
      .def_ro("tokens", &Session::Ticket::tokens)
      .def("abort", [](Session::Ticket& ticket) { ticket.generation.reset(); });

  const nb::keep_alive<0, 1> holds_session;
  session.def(
      "generate",
      [](Session& self, Mailbox& mailbox, int64_t key, bool streams, const Parameters& parameters,
         Session::Input prompt, bool add_special_tokens, const HeldAttachments& held) {
        return self.generate(parameters, std::move(prompt), add_special_tokens,
                             mailbox.sink(key, streams), held.attachments);
      },
      holds_session, WithoutGil());
  session.def(
      "chat",
      [](Session& self, Mailbox& mailbox, int64_t key, const Parameters& parameters,
         const std::string& conversation) {
        return self.chat(parameters, conversation, mailbox.sink(key, false));
      },
      holds_session, WithoutGil());
  session.def(
      "pool",
      [](Session& self, Mailbox& mailbox, int64_t key, const PoolingParameters& parameters,
         const Session::Input& input, const std::optional<std::string>& second) {
        return self.pool(parameters, input, second, mailbox.sink(key, false));
      },
      "mailbox"_a, "key"_a, "parameters"_a, "input"_a, "second"_a.none(), holds_session,
      WithoutGil());
}

void bind_state(nb::module_& module, SessionClass& session) {
  using serving::PoolingModel;
  using State = server::Metrics::SleepState;
  nb::class_<PoolingModel>(module, "PoolingModel")
      .def_ro("classifies", &PoolingModel::classifies)
      .def_ro("width", &PoolingModel::width)
      .def_ro("each_token", &PoolingModel::each_token)
      .def_ro("dimensions", &PoolingModel::dimensions);

  session
      .def_prop_ro("context", [](const Session& self) { return self.service().model().context(); })
      .def_prop_ro("pooling", [](const Session& self) { return self.service().pooling(); })
      .def_prop_ro("failure", [](const Session& self) { return self.service().failure(); })
      .def_prop_ro("asleep", [](const Session& self) { return self.service().asleep(); })
      .def("sampling_defaults", sampling_defaults)
      .def("metrics", [](Session& self) { return self.metrics().render(); })
      .def(
          "reset_prefix_cache", [](Session& self) { return self.service().reset_prefix_cache(); },
          WithoutGil())
      .def(
          "sleep",
          [](Session& self, int level) {
            self.service().sleep();
            self.metrics().record(level == 2 ? State::discard_all : State::weights_offloaded);
          },
          WithoutGil())
      .def(
          "wake",
          [](Session& self) {
            self.service().wake();
            self.metrics().record(State::awake);
          },
          WithoutGil());
}

void bind_all(nb::module_& module) {
  nb::set_leak_warnings(false);  // A script may well end with its model alive.
  nb::register_exception_translator(translate);
  module.attr("version") = version();
  module.def("flags", describe_flags);
  module.def("open_session", open_session);
  SessionClass session(module, "Session");
  bind_media(module);
  bind_outputs(module);
  bind_requests(module, session);
  bind_state(module, session);
  bind_text(session);
  bind_weights(module, session);
}

}  // namespace
}  // namespace quire::python

NB_MODULE(_native, module) { quire::python::bind_all(module); }
