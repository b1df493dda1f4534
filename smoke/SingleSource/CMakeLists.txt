smoke_program(exceptions exceptions.cpp)
smoke_program(floats floats.c)
smoke_program(integers integers.c)
target_link_libraries(floats m)
