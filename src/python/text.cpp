#include "base/utf8.h"
#include "python/binding.h"
#include "serving/text_codec.h"

namespace quire::python {
namespace {

using library::Session;

const text::Tokenizer& tokenizer_of(const Session& session) {
  return session.service().codec().tokenizer_for("");
}

std::vector<std::string> spellings(const Session& session) {
  const text::Tokenizer& tokenizer = tokenizer_of(session);
  std::vector<std::string> all(tokenizer.size());
  for (int id = 0; id < tokenizer.size(); ++id)
    all[id] = utf8::repair(tokenizer.spelling(TokenId{id}));
  return all;
}

std::vector<int> special_ids(const Session& session) {
  const text::Tokenizer& tokenizer = tokenizer_of(session);
  std::vector<int> ids;
  for (int id = 0; id < tokenizer.size(); ++id) {
    if (tokenizer.is_special(TokenId{id})) ids.push_back(id);
  }
  return ids;
}

std::optional<std::string> piece(const Session& session, TokenId token) {
  const text::Tokenizer* tokenizer = session.service().codec().tokenizer();
  if (tokenizer == nullptr) return std::nullopt;
  return utf8::repair(tokenizer->bytes(token));
}

}  // namespace

void bind_text(SessionClass& session) {
  session
      .def_prop_ro(
          "has_tokenizer",
          [](const Session& self) { return self.service().codec().tokenizer() != nullptr; })
      .def("spellings", spellings)
      .def("special_ids", special_ids)
      .def("special_tokens",
           [](const Session& self) { return self.service().codec().special_tokens(); })
      .def("chat_template",
           [](const Session& self) { return self.service().codec().chat_template(); })
      .def("piece", piece)
      .def("render", &Session::render, WithoutGil())
      .def(
          "encode",
          [](const Session& self, const std::string& text, bool add_special_tokens) {
            return self.service().codec().encode(text, add_special_tokens, "");
          },
          WithoutGil())
      .def(
          "decode",
          [](const Session& self, const std::vector<TokenId>& tokens, bool skip_special_tokens) {
            return tokenizer_of(self).decode(tokens, skip_special_tokens);
          },
          WithoutGil());
}

}  // namespace quire::python
