/* Keeps gRPC from calling our instrumented copies of the templates that it has too. */
{
  local: _ZNSt7__cxx1112basic_string*; _ZNKSt7__cxx1112basic_string*; *container_internal*Transfer*;
};
