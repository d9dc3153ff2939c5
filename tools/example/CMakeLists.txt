cmake_minimum_required(VERSION 3.22)
project(toy_moe LANGUAGES C)

find_package(ds4pager 0.1 REQUIRED)
add_executable(toy_moe toy_moe.c)
target_link_libraries(toy_moe PRIVATE ds4pager::pager)
