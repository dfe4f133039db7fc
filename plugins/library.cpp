// The entry points through which TensorRT's registry, and keyhop, load this library.
#include <atomic>
#include <cstdio>

#include "operators.h"

#define KEYHOP_EXPORT extern "C" __attribute__((visibility("default")))

namespace keyhop {
namespace {
std::atomic<ILoggerFinder*> loggerFinder;
}

void logError(char const* plugin, char const* problem) noexcept {
  char message[256];
  std::snprintf(message, sizeof message, "%s: %s", plugin, problem);
  ILoggerFinder* const finder = loggerFinder;
  if (ILogger* const logger = finder ? finder->findLogger() : nullptr)
    logger->log(ILogger::Severity::kERROR, message);
  else
    std::fprintf(stderr, "%s\n", message);
}

KEYHOP_EXPORT void setLoggerFinder(ILoggerFinder* finder) { loggerFinder = finder; }

KEYHOP_EXPORT IPluginCreatorInterface* const* getCreators(int32_t& count) {
  static Creator<WarpOperator> warp;
  static Creator<DeformConvOperator> deformConv;
  static IPluginCreatorInterface* const creators[] = {&warp, &deformConv};
  count = std::size(creators);
  return creators;
}

KEYHOP_EXPORT char const* keyhopBuildId() { return KEYHOP_BUILD_ID; }

}  // namespace keyhop
