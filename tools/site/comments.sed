# Has Doxygen read plain comments: a header's first as the file's, and any other on lines of its own
# as that of the declaration below it.
1s|^// |/// \\file\n/// |
s,^( *)//( |$),\1///\2,
