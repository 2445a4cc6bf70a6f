#pragma once

// The routes of a model that pools.

#include <string>
#include <vector>

#include "server/routes.h"

namespace quire::server::pooling {

// /v1/embeddings or /classify, and /pooling.
std::vector<Route> vector_routes(const serving::PoolingModel& model);

// /score and /rerank, under all their names.
std::vector<Route> score_routes();

// The field tables of docs/pooling.md.
std::string describe_common();
std::string describe_inputs();
std::string describe_vectors();
std::string describe_score();
std::string describe_rerank();

}  // namespace quire::server::pooling
