#pragma once

// The ways in which the server's process ends. None waits for a step or for a download, since the
// one cannot be interrupted and the other can be resumed.

#include <functional>
#include <string>

namespace quire::server {

// From now on, SIGINT and SIGTERM end the process with status 0. Called before any thread starts.
void exit_on_signals();

// The first signal runs `wind_down` before it ends the process. A second does not wait for that.
void before_stopping(std::function<void()> wind_down);

// `clean_up` runs in every case, so it must not wait for anything.
void before_exit(std::function<void()> clean_up);

// Ends the process with status 1, shortly.
void exit_after_failure(const std::string& reason);

}  // namespace quire::server
