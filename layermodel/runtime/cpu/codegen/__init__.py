"""Writing and compiling native code through llvmlite."""
