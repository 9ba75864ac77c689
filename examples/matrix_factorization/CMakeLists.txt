cmake_minimum_required(VERSION 3.20)
project(matrix_factorization CXX)

find_package(shardline 0.1 REQUIRED)

add_executable(matrix_factorization main.cc)
target_link_libraries(matrix_factorization PRIVATE shardline::client)
