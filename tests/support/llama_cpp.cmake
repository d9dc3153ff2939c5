# Read by llama.cpp's build, when tests/run.sh installs llama-cpp-python. It only saves time.

# The package asks for the library behind llama.cpp's programs, and does not use it.
set(LLAMA_BUILD_COMMON OFF)

# Nearly every source reads these, which takes longer than the rest of it.
cmake_language(DEFER CALL target_precompile_headers llama PRIVATE src/models/models.h
    <algorithm> <random> <regex> <sstream>)
