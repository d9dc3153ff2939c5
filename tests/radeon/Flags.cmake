# The interpreter's speed is that of its loops over lanes, which must vectorise.
set(interpreter_flags -O3 -march=native -mprefer-vector-width=512 -fno-trapping-math -fno-math-errno
    -fno-semantic-interposition)
