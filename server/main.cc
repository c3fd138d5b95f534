#include "server/program.h"

// jemalloc's settings. Few arenas keep the resident size near what is in use.
extern "C" const char* const malloc_conf;  // NOLINT(readability-identifier-naming)
const char* const malloc_conf = "narenas:4,background_thread:true";

int main(int argc, char** argv) { return rowbank::server::RunProgram(argc, argv); }
