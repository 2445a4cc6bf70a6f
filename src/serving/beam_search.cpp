#include "serving/beam_search.h"

#include <algorithm>
#include <iterator>
#include <mutex>
#include <utility>

#include "serving/beam_search_tree.h"
#include "serving/choice_decoder.h"
#include "serving/planner.h"
#include "serving/text_codec.h"

namespace quire::serving {
namespace {

// Beams are ranked by the model's own logprobs, so what would change or mask those is refused.
// Nothing is drawn, so what only shapes a draw has no effect, as at temperature 0.
void check_options(const Request& request, const Service& service) {
  const auto refuse_if = [](bool asked, const std::string& field) {
    if (asked) throw RequestError(field, "This cannot be combined with beam search.");
  };
  refuse_if(request.repetition_penalty.value_or(1) != 1, "repetition_penalty");
  refuse_if(request.presence_penalty.value_or(0) != 0, "presence_penalty");
  refuse_if(request.frequency_penalty.value_or(0) != 0, "frequency_penalty");
  refuse_if(!request.biases.empty(), "biases");
  refuse_if(request.allowed_tokens.has_value(), "allowed_tokens");
  refuse_if(!request.bad_words.empty(), "bad_words");
  refuse_if(request.min_tokens > 0, "min_tokens");
  refuse_if(request.reasoning && request.reasoning->budget, "thinking_token_budget");
  if (request.structure) refuse_if(true, request.structure->field);
  if (request.choices > service.model().vocab_size)
    throw RequestError("choices", "The beam is wider than the vocabulary.");
  if (!request.stop_strings.empty()) service.codec().tokenizer_for("stop_strings");
}

// Each step is an ordinary request for one token after every live beam of every prompt, so the
// prefix cache holds what beams share. A step's sink owns the search, and starts the next step.
class Search : public std::enable_shared_from_this<Search> {
 public:
  Search(Service& service, Planner& planner, Request request, Service::Sink sink);

  // Throws what Service::generate does.
  void start();
  void abort();

 private:
  // What the first step tells about a prompt.
  struct Opening {
    std::vector<ScoredToken> scores;
    int cached_tokens;
  };

  Request next_step() const;
  void submit(Request step);
  void receive(std::vector<Output> outputs);
  std::optional<std::vector<Output>> proceed(std::vector<Output> outputs);
  void advance(std::vector<Output> outputs);
  std::vector<Output> results() const;
  std::vector<Output> cut_short(const Ending& ending) const;

  Service& service_;
  Request request_;
  Service::Sink sink_;
  StopScanner stops_;
  std::optional<TokenId> main_eos_;
  int alternatives_ = 0;

  std::mutex mutex_;
  std::vector<BeamTree> trees_;
  std::vector<Opening> openings_;
  std::optional<Generation> step_;
  bool aborted_ = false;
};

Search::Search(Service& service, Planner& planner, Request request, Service::Sink sink)
    : service_(service),
      request_(std::move(request)),
      sink_(std::move(sink)),
      stops_(request_.stop_strings, request_.keep_stop_text),
      main_eos_(planner.main_eos()) {
  request_.streams = false;  // Even for a stream, the logprobs stay in memory to the end.
  std::vector<engine::Request> plans = planner.plan(request_);
  alternatives_ = std::max(plans.front().sampling.logprobs, BeamTree::candidates(request_.choices));
  for (size_t i = 0; i < plans.size(); i += request_.choices)
    trees_.emplace_back(request_, std::move(plans[i]), stops_, service.codec().tokenizer());
}

void Search::start() {
  const std::scoped_lock lock(mutex_);
  Request step = next_step();
  step.prompt_logprobs = request_.prompt_logprobs;
  step.arrival = request_.arrival;
  try {
    submit(std::move(step));
  } catch (const RequestError& fault) {
    if (fault.field() != "logprobs" || alternatives_ > BeamTree::candidates(request_.choices))
      throw;
    throw RequestError("choices", "A beam of width {} needs twice as many logprobs. {}",
                       request_.choices, fault.what());
  }
}

void Search::abort() {
  const std::scoped_lock lock(mutex_);
  aborted_ = true;
  step_.reset();
}

Request Search::next_step() const {
  Request step{.temperature = 0,
               .seed = 0,  // Or each step would use up seeds that other requests draw in turn.
               .max_tokens = 1,
               .ignore_eos = true,
               .logprobs = std::min(alternatives_, service_.model().vocab_size),
               .replica = request_.replica,
               .priority = request_.priority,
               .cache_salt = request_.cache_salt,
               .adapter = request_.adapter};
  for (size_t i = 0; i < trees_.size(); ++i) {
    std::ranges::move(trees_[i].live(), std::back_inserter(step.prompts));
    if (!request_.media.empty()) step.media.resize(step.prompts.size(), request_.media[i]);
  }
  return step;
}

void Search::submit(Request step) {
  step_.emplace(service_.generate(std::move(step),
                                  collect([self = shared_from_this()](std::vector<Output> outputs) {
                                    self->receive(std::move(outputs));
                                  })));
}

// The sink may abort the search, so it is called without the lock.
void Search::receive(std::vector<Output> outputs) {
  std::optional<std::vector<Output>> whole = proceed(std::move(outputs));
  if (!whole) return;
  for (int choice = 0; choice < std::ssize(*whole); ++choice) {
    Output& output = (*whole)[choice];
    output.choice = choice;
    output.last = choice + 1 == std::ssize(*whole);
    sink_(std::move(output));
  }
}

// Gives the request's outputs if the search is over.
std::optional<std::vector<Output>> Search::proceed(std::vector<Output> outputs) {
  using enum Ending::Reason;
  const std::scoped_lock lock(mutex_);
  for (const Output& output : outputs) {
    if (output.ending->reason != length) return cut_short(*output.ending);
  }
  if (aborted_) return cut_short({aborted});
  advance(std::move(outputs));
  Request step = next_step();
  if (step.prompts.empty()) return results();
  step.admitted = true;
  try {
    submit(std::move(step));
    return std::nullopt;
  } catch (const Unavailable& fault) {
    return cut_short(service_.failure() ? Ending{.reason = failed, .fault = fault.what()}
                                        : Ending{aborted});
  } catch (const RequestError& fault) {
    return cut_short({.reason = stuck, .fault = fault.what()});
  }
}

void Search::advance(std::vector<Output> outputs) {
  if (openings_.empty()) {
    for (Output& output : outputs)
      openings_.push_back({std::move(output.prompt_scores), output.cached_tokens});
  }
  std::vector<ScoredToken> next;
  next.reserve(outputs.size());
  for (Output& output : outputs) next.push_back(std::move(output.tokens.front()));
  std::span rest(next);
  for (BeamTree& tree : trees_) {
    const size_t beams = tree.live_count();
    if (beams > 0) tree.advance(rest.first(beams));
    rest = rest.subspan(beams);
  }
}

std::vector<Output> Search::results() const {
  std::vector<Output> outputs;
  for (size_t i = 0; i < trees_.size(); ++i) {
    for (engine::Update& result : trees_[i].results()) {
      result.prompt_scores = openings_[i].scores;
      result.cached_tokens = openings_[i].cached_tokens;
      ChoiceDecoder decoder(request_, request_.prompts[i], stops_, service_.codec().tokenizer(),
                            main_eos_);
      outputs.push_back(decoder.decode(std::move(result)));
    }
  }
  return outputs;
}

std::vector<Output> Search::cut_short(const Ending& ending) const {
  return {trees_.size() * request_.choices, Output{.ending = ending}};
}

}  // namespace

Generation search_beams(Service& service, Planner& planner, Request request, Service::Sink sink) {
  check_options(request, service);
  if (request.max_tokens == 0) {  // The prompt is only scored.
    request.beam_search = false;
    return service.generate(std::move(request), std::move(sink));
  }
  service.truncate(request);
  const auto search =
      std::make_shared<Search>(service, planner, std::move(request), std::move(sink));
  search->start();
  return Generation([weak = std::weak_ptr(search)] {
    if (const std::shared_ptr<Search> open = weak.lock()) open->abort();
  });
}

}  // namespace quire::serving
